"""A run-time number of rows in a tensor of fixed size."""

from __future__ import annotations

import numbers
from typing import Any, Literal

import torch

from exportsafe import tracing
from exportsafe.compat.compilers import has_static_value, is_compiling
from exportsafe.helpers import operator
from exportsafe.helpers.arguments import (
    axis_of,
    describe,
    is_integer,
    plain_integer,
    refuse_torchscript,
    wrong_type,
)
from exportsafe.tracing.core.active import active_trace

Overflow = Literal["error", "truncate"]
_CURE = 'raise size, or pass overflow="truncate"'


def pad_to(
    values: torch.Tensor, size: int, dim: int = 0, *, fill: complex = 0, overflow: Overflow = "error"
) -> torch.Tensor:
    """A new tensor of length `size` along `dim`: `values`, then `fill`. The graph declares that length.

    If `values` is longer, `overflow="error"` fails, in ONNX Runtime too, and `"truncate"` keeps its start.

    >>> pad_to(torch.tensor([4, 5]), 4, fill=-1)
    tensor([ 4,  5, -1, -1])
    """
    dim = axis_of("pad_to", "values", values, dim)
    size, fill = _read_options("pad_to", values, size, fill, overflow)
    if is_compiling():
        return operator.call("pad_to", (values, size, dim, fill, overflow))[0]
    return _pad_to(values, size, dim, fill, overflow)


def compact(
    values: torch.Tensor, mask: torch.Tensor, size: int, *, fill: complex = 0, overflow: Overflow = "error"
) -> tuple[torch.Tensor, torch.Tensor]:
    """`(buffer, count)`: `size` rows that are `values[mask]` and then `fill`, and how many are not fill.

    If more rows are selected, `overflow="error"` fails, in ONNX Runtime too, and `"truncate"` keeps the
    first `size`.

    >>> compact(torch.tensor([4, 5, 6]), torch.tensor([True, False, True]), 3)
    (tensor([4, 6, 0]), tensor(2))
    """
    if not isinstance(values, torch.Tensor) or not values.ndim:
        raise wrong_type("compact", "values", "a tensor with at least one dimension", values)
    if not isinstance(mask, torch.Tensor) or mask.dtype != torch.bool:
        raise wrong_type("compact", "mask", "a bool tensor", mask)
    if mask.ndim != 1:
        raise ValueError(f"compact(): mask must have one dimension, but it is {describe(mask)}")
    size, fill = _read_options("compact", values, size, fill, overflow)
    if is_compiling():
        buffer, count = operator.call("compact", (values, mask, size, fill, overflow))
        return buffer, count
    return _compact(values, mask, size, fill, overflow)


def _read_options(helper: str, values: torch.Tensor, size: Any, fill: Any, overflow: Any) -> tuple[Any, Any]:
    if not is_integer(size):
        raise wrong_type(helper, "size", "an int", size)
    if overflow != "error" and overflow != "truncate":
        raise ValueError(f'{helper}(): overflow must be "error" or "truncate", not {overflow!r}')
    if type(fill) is not int or fill:
        fill = _read_fill(helper, fill, values.dtype)
    return plain_integer(size), fill


def _read_fill(helper: str, fill: Any, dtype: torch.dtype) -> Any:
    if not isinstance(fill, (int, float, complex)):
        if not isinstance(fill, numbers.Real):
            raise wrong_type(helper, "fill", "a number", fill)
        fill = int(fill) if isinstance(fill, numbers.Integral) else float(fill)
    if dtype.is_complex:
        return fill
    if isinstance(fill, complex):
        fits = False
    elif dtype.is_floating_point:
        fits = not torch.finfo(dtype).max < abs(fill) < float("inf")
    else:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        fits = low <= fill <= high and fill == int(fill)
    if not fits:
        raise ValueError(f"{helper}(): fill is {fill!r}, which {dtype} cannot hold")
    return fill if dtype.is_floating_point else int(fill)


def _check_size(helper: str, size: int) -> None:
    if size < 0:
        raise ValueError(f"{helper}(): size must not be negative, but it is {size}")


def _check_length(length: int, size: int, overflow: str) -> None:
    if length > size and overflow == "error":
        raise RuntimeError(f"pad_to(): values has length {length}, which overflows size {size}; {_CURE}")


def _check_mask(entries: int, rows: int) -> None:
    if entries != rows:
        raise ValueError(f"compact(): mask has {entries} entries, but values has {rows} rows")


def _pad(values: torch.Tensor, size: int, dim: int, fill: Any) -> torch.Tensor:
    return torch.constant_pad_nd(
        values, (0, 0) * (values.ndim - dim - 1) + (0, size - values.shape[dim]), fill
    )


def _pad_to(values: torch.Tensor, size: Any, dim: int, fill: Any, overflow: str) -> torch.Tensor:
    if active_trace() is None:
        refuse_torchscript("pad_to")
        _check_size("pad_to", size)
        _check_length(values.shape[dim], size, overflow)
        return _pad(values, size, dim, fill)
    from exportsafe.patterns.runtime_values.static_scatter import padded

    tracing.check(size >= 0, "pad_to(): size must not be negative")
    if overflow == "error":
        tracing.check(values.shape[dim] <= size, f"pad_to(): values overflows size; {_CURE}")
    else:
        values = torch.ops.aten.slice(values, dim, 0, size)
    return padded(values, size, dim, fill)


def _compact(
    values: torch.Tensor, mask: torch.Tensor, size: Any, fill: Any, overflow: str
) -> tuple[torch.Tensor, torch.Tensor]:
    if active_trace() is None:
        refuse_torchscript("compact")
        _check_size("compact", size)
        _check_mask(mask.shape[0], values.shape[0])
        (index,) = mask.nonzero(as_tuple=True)
        if index.shape[0] > size:
            if overflow == "error":
                raise RuntimeError(
                    f"compact(): mask selects {index.shape[0]} rows, which overflows size {size}; {_CURE}"
                )
            index = index[:size]
        rows = values.index_select(0, index.to(values.device))
        buffer = _pad(rows, size, 0, fill)
    else:
        from exportsafe.patterns.runtime_values.static_scatter import all_rows, first_rows, padded

        tracing.check(size >= 0, "compact(): size must not be negative")
        tracing.check(mask.shape[0] == values.shape[0], "compact(): mask needs one entry for each row")
        if overflow == "error":
            rows = all_rows(values, mask)
            if not tracing.known(mask.shape[0] <= size):
                tracing.check(rows.shape[0] <= size, f"compact(): the selected rows overflow size; {_CURE}")
        else:
            rows = first_rows(values, mask, size)
        buffer = padded(rows, size, 0, fill)
    return buffer, torch.scalar_tensor(rows.shape[0], dtype=torch.int64, device=values.device)


def _fake_pad_to(values: torch.Tensor, size: Any, dim: int, fill: Any, overflow: str) -> torch.Tensor:
    if has_static_value(size):
        _check_size("pad_to", size)
        if has_static_value(values.shape[dim]):
            _check_length(values.shape[dim], size, overflow)
    return values.new_empty([*values.shape[:dim], size, *values.shape[dim + 1 :]])


def _fake_compact(values: torch.Tensor, mask: torch.Tensor, size: Any, *options: Any) -> list[torch.Tensor]:
    if has_static_value(size):
        _check_size("compact", size)
    if has_static_value(mask.shape[0]) and has_static_value(values.shape[0]):
        _check_mask(mask.shape[0], values.shape[0])
    return [values.new_empty([size, *values.shape[1:]]), values.new_empty((), dtype=torch.int64)]


operator.register("pad_to", _pad_to, _fake_pad_to)
operator.register("compact", _compact, _fake_compact)
