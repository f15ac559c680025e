"""Slices and selections whose bounds are known only at run time. Like Python's, they are views."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe.compat.compilers import (
    allow_view,
    has_static_value,
    is_compiling,
    is_jit_tracing,
    torch_check,
)
from exportsafe.helpers.arguments import (
    INTEGERS,
    axis_of,
    is_integer,
    plain_integer,
    refuse_torchscript,
    wrong_type,
)

Bound = int | torch.Tensor
_FAR = 2**62  # past the end of any tensor, and safe to add a size to
_ALL = slice(None)
_BEFORE: list[Any] = [(_ALL,) * count for count in range(16)]
_PLAIN = (int, type(None))


def dynamic_slice(
    x: torch.Tensor, dim: int, start: Bound | None = None, stop: Bound | None = None
) -> torch.Tensor:
    """`x[start:stop]` along `dim`. A bound is an int, an integer tensor of one element, or None.

    >>> dynamic_slice(torch.arange(5), 0, torch.tensor(-3), torch.tensor(99))
    tensor([2, 3, 4])
    """
    if not is_compiling() and not is_jit_tracing():
        try:  # a view costs less than checking the arguments, so they are checked only if this fails
            a: Any = start.item() if type(start) is Tensor else start
            b: Any = stop.item() if type(stop) is Tensor else stop
            if type(a) in _PLAIN and type(b) in _PLAIN and type(dim) is int and type(x) is Tensor:
                if dim == 0:
                    return x[a:b]
                cut: Any = (slice(a, b),)
                return x[_BEFORE[dim] + cut] if dim >= 0 else x[(..., *cut, *_BEFORE[~dim])]
        except (RuntimeError, IndexError):
            pass
    dim = axis_of("dynamic_slice", "x", x, dim)
    if start is not None:
        start = _read_bound("dynamic_slice", "start", start)
    if stop is not None:
        stop = _read_bound("dynamic_slice", "stop", stop)
    if not is_compiling():
        refuse_torchscript("dynamic_slice")
        start = start.item() if isinstance(start, torch.Tensor) else start  # type: ignore[assignment]
        stop = stop.item() if isinstance(stop, torch.Tensor) else stop  # type: ignore[assignment]
        return x[(_ALL,) * dim + (slice(start, stop),)]
    size = x.shape[dim]
    if _is_fixed(size) and _is_fixed(start) and _is_fixed(stop):
        return x[(_ALL,) * dim + (slice(start, stop),)]
    first = _position(0 if start is None else start, size)
    span = _position(size if stop is None else stop, size) - first
    offset = 0 if start is None else first.item()
    length = torch.where(span < 0, 0, span).item()
    torch_check(offset >= 0)
    torch_check(length >= 0)
    torch_check(offset <= size)
    torch_check(offset + length <= size)
    allow_view(x, dim, length)
    return x.narrow(dim, offset, length)  # type: ignore[arg-type]


def dynamic_select(x: torch.Tensor, dim: int, index: Bound) -> torch.Tensor:
    """`x[index]` along `dim`, which is dropped. An index out of range is an error, in ONNX Runtime too.

    >>> dynamic_select(torch.tensor([[1, 2], [3, 4]]), 1, torch.tensor(-1))
    tensor([2, 4])
    """
    if not is_compiling() and not is_jit_tracing():
        try:
            number = index.item() if type(index) is Tensor else index
            if type(number) is int and type(dim) is int and type(x) is Tensor:
                return x[number] if dim == 0 else x.select(dim, number)
        except (RuntimeError, IndexError):
            pass
    dim = axis_of("dynamic_select", "x", x, dim)
    index = _read_bound("dynamic_select", "index", index)
    size = x.shape[dim]
    if not is_compiling():
        refuse_torchscript("dynamic_select")
        return _select(x, dim, index.item() if isinstance(index, torch.Tensor) else index)
    if _is_fixed(size) and _is_fixed(index):
        return _select(x, dim, index)
    wrapped = _wrap(index, size)
    # The stock exporter drops the checks. Gather then refuses `size`, but would wrap a negative index again.
    position = torch.where(wrapped < 0, _as_tensor(size), wrapped).item()
    torch_check(position >= 0)
    torch_check(position < size)
    return x.select(dim, position)  # type: ignore[arg-type]


def _select(x: torch.Tensor, dim: int, index: Any) -> torch.Tensor:
    size = x.shape[dim]
    if type(index) is int and type(size) is int and not -size <= index < size:
        raise IndexError(f"dynamic_select(): index {index} is out of range for dim {dim} of size {size}")
    return x.select(dim, index)


def _read_bound(helper: str, name: str, bound: Any) -> Any:
    if isinstance(bound, torch.Tensor):
        if bound.dtype in INTEGERS and (not bound.ndim or bound.numel() == 1):
            return bound
    elif is_integer(bound):
        return plain_integer(bound)
    raise wrong_type(helper, name, "an int or an integer tensor of one element", bound)


def _is_fixed(bound: Any) -> bool:
    return bound is None or (not isinstance(bound, torch.Tensor) and has_static_value(bound))


def _as_tensor(bound: Any) -> torch.Tensor:
    if isinstance(bound, torch.Tensor):
        return bound.reshape(()).long()
    return torch.full((), max(-_FAR, min(bound, _FAR)) if _is_fixed(bound) else bound, dtype=torch.int64)


def _wrap(bound: Any, size: Any) -> torch.Tensor:
    """The arithmetic is on tensors, where torch's tracers have no comparison to decide."""
    bound = _as_tensor(bound)
    return torch.where(bound < 0, bound + _as_tensor(size), bound)


def _position(bound: Any, size: Any) -> torch.Tensor:
    wrapped, end = _wrap(bound, size), _as_tensor(size)
    return torch.where(wrapped < 0, 0, torch.where(wrapped > end, end, wrapped))
