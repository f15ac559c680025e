"""What the rules of this family share: torch's type promotion, and reductions as single ONNX nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import Pattern
from exportsafe.tracing import onnx_op
from exportsafe.tracing.aten.intrinsics import default_dtype
from exportsafe.tracing.aten.promotion import common_dtype
from exportsafe.tracing.core.program import argument_leaves

HALVES = (torch.float16, torch.bfloat16)
Function = Callable[..., Any]


def _is_complex(thing: Any) -> bool:
    dtype = thing.dtype if isinstance(thing, Tensor) else thing
    return dtype.is_complex if isinstance(dtype, torch.dtype) else isinstance(thing, complex)


def rule(
    pattern: Pattern, overloads: str, priority: int = 0, named: bool = False
) -> Callable[[Function], Function]:
    """Registers a rule for real arguments. With `named`, it first gets the name of the operator."""

    def run(function: Function, *args: Any, **kwargs: Any) -> Any:
        if any(map(_is_complex, argument_leaves((args, kwargs)))):
            return NotImplemented
        return function(*args, **kwargs)

    def register(function: Function) -> Function:
        for overload in overloads.split():
            name = [overload.partition(".")[0]] * named
            pattern.rewrites(f"aten::{overload}", priority=priority)(functools.partial(run, function, *name))
        return function

    return register


def has_axes(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand.ndim > 0


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALVES else dtype


def widened(x: Tensor) -> Tensor:
    return x.to(working_dtype(x.dtype))


def as_dtype(operand: Any, dtype: torch.dtype) -> Tensor:
    """A tensor or a number as a tensor of this dtype. Like torch, it wraps or overflows in silence."""
    if not isinstance(operand, Tensor):
        kind = default_dtype(operand)
        operand = torch.scalar_tensor(operand, dtype=torch.float64 if kind.is_floating_point else kind)
    return operand.to(dtype)


def floating(function: Function) -> Function:
    """Gives a formula its operands in one dtype of at least float32, and rounds its result once."""

    @functools.wraps(function)
    def run(*operands: Any, **options: Any) -> Tensor:
        dtype = common_dtype(*operands)
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        return function(*(widened(as_dtype(x, dtype)) for x in operands), **options).to(dtype)

    return run


def axes_of(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """None and an empty list both mean every axis."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    rank = max(x.ndim, 1)
    for axis in dims:
        if not -rank <= axis < rank:
            raise IndexError(f"dimension {axis} is out of range for a tensor of rank {x.ndim}")
    return sorted(axis % rank for axis in dims) if x.ndim else []


def count_of(x: Tensor, axes: Sequence[int]) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def reduced_shape(x: Tensor, axes: Sequence[int], keepdim: bool) -> list[Any]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def reduce(op_type: str, x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    """One ONNX reduction, with the runtime's own meaning. `axes` is empty only for a 0-dim tensor."""
    if not axes:
        return reduce(op_type, x[None], [0])
    return onnx_op(op_type, x, list(axes), shape=reduced_shape(x, axes, keepdim), keepdims=int(keepdim))


def is_negative(x: Tensor) -> Tensor:
    """The sign bit of a float. Division tells -0.0 from 0.0; nothing in ONNX shows the sign of a NaN."""
    x = widened(x)
    return x + x.reciprocal() < 0


def sign_factor(x: Tensor) -> Tensor:
    return 1 - 2 * is_negative(x).to(x.dtype)
