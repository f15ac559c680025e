"""What all families share: torch's type promotion, and reductions as single ONNX nodes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import onnx_op
from exportsafe.tracing.aten.intrinsics import default_dtype
from exportsafe.tracing.aten.promotion import common_dtype as common_dtype
from exportsafe.tracing.core.tensors import as_tensor
from exportsafe.tracing.core.trace import current

HALVES = (torch.float16, torch.bfloat16)
Function = Callable[..., Any]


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


def promoted(x: Any, dtype: torch.dtype) -> Tensor:
    """Like `as_dtype`, but a number that the dtype cannot hold is an error."""
    return x.to(dtype) if isinstance(x, Tensor) else torch.scalar_tensor(x, dtype=dtype)


def as_number(thing: Any) -> Any:
    """The number in a tensor, as torch's argument parser reads it; anything else as it is."""
    return thing.item() if isinstance(thing, Tensor) else thing


def as_constant(data: Tensor) -> Tensor:
    """A real tensor as a constant of the graph."""
    return as_tensor(current().constant(data))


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
