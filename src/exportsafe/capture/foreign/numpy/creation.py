"""NumPy's functions that make arrays, under their names and with their signatures."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from exportsafe.capture.foreign.numpy.operands import (
    as_array,
    as_tuple,
    cast,
    common_dtype,
    dtype_of,
    lift,
    number,
    operands,
    refuse,
    torch_dtype,
)

Tensor = torch.Tensor
Function = Callable[..., Any]


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return as_array(fill_value, dtype).expand(as_tuple(shape)).clone()


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    x = lift(a)
    return _full(x.shape if shape is None else shape, fill_value, dtype).to(torch_dtype(dtype) or x.dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    bounds = number((0, start, step) if stop is None else (start, stop, step))
    wide = common_dtype(*bounds)
    if not wide.is_floating_point:
        return torch.arange(*bounds).to(torch_dtype(dtype) or wide)
    if dtype is not None and not torch_dtype(dtype).is_floating_point:
        refuse("NumPy's arange with fractions and an integer dtype")
    first, last, stride = (cast(bound, wide) for bound in bounds)
    count: Any = ((last - first) / stride).ceil().clamp(min=0).long().item()
    return (first + torch.arange(count, dtype=wide) * (first + stride - first)).to(torch_dtype(dtype) or wide)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Tensor:
    num, ends = number(num), operands(start, stop)
    wide = dtype_of(np.linspace, *ends, num=1)
    first, last = (cast(end, wide) for end in ends)
    steps = torch.arange(num)[(..., *[None] * max(first.ndim, last.ndim))]
    values = steps * ((last - first) / cast(torch.sym_max(num - int(endpoint), 1), wide)) + first
    values = torch.where((steps == num - 1) & (steps > 0), last, values) if endpoint else values
    wanted = torch_dtype(dtype) or wide
    return (values if wanted.is_floating_point or wanted.is_complex else values.floor()).to(wanted)


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    rows, columns, k = number((N, N if M is None else M, k))
    return (torch.arange(rows)[:, None] + k == torch.arange(columns)).to(torch_dtype(dtype))


def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [lift(x).flatten() for x in xi]
    shape = [lines[n].shape[0] for n in order]
    spread = (line[(..., *[None] * (len(xi) - 1 - n))] for n, line in zip(order, lines, strict=True))
    return tuple(line.expand(shape).clone() for line in spread)


def _triangle_indices(indices: Callable[..., Tensor]) -> Function:
    return lambda n, k=0, m=None: indices(*number((n, n if m is None else m, k))).unbind(0)


def _filled(value: int) -> Function:
    return lambda shape, dtype=float: _full(shape, value, dtype or float)


FUNCTIONS: dict[str, Function] = {
    "array": as_array,
    **dict.fromkeys(("asarray", "asanyarray"), functools.partial(as_array, copy=False)),
    "ascontiguousarray": lambda a, dtype=None: as_array(a, dtype, copy=False, ndmin=1).contiguous(),
    "astype": lambda x, dtype, *, copy=True: as_array(x, dtype, copy=copy),
    "copy": lambda a, order=None: as_array(a),
    "full": _full,
    "full_like": _full_like,
    **{name: _filled(value) for name, value in (("zeros", 0), ("empty", 0), ("ones", 1))},
    **dict.fromkeys(("zeros_like", "empty_like"), lambda a, dtype=None: _full_like(a, 0, dtype)),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    "identity": lambda n, dtype=float: _eye(n, dtype=dtype),
    "triu_indices": _triangle_indices(torch.triu_indices),
    "tril_indices": _triangle_indices(torch.tril_indices),
    "meshgrid": _meshgrid,
}
