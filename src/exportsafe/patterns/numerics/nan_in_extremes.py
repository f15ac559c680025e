import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import axes_of, common_dtype, reduce, reduced_shape
from exportsafe.rules import (
    Pattern,
    assumes_finite,
    capabilities,
    cond,
    decline,
    is_static,
    onnx_op,
    operator_name,
)

PATTERN = Pattern(
    "nan-in-extremes",
    title="max, min, argmax and argmin of values that may hold NaN",
    cause="torch treats NaN as the extreme. ONNX Runtime skips it or not, depending on where it stands.",
    cure="A second reduction finds the slices that hold NaN, and overrides the first there.",
)
_WORTH_A_BRANCH = 2**14  # elements; a plain sum then rules NaN out faster than it can be located


def _overridden(
    found: Tensor, x: Tensor, axes: list[int], keepdim: bool, instead: Callable[[], Any]
) -> Tensor:
    """`found`, but `instead()` for the slices that hold NaN."""

    def mend() -> Tensor:  # a sum of magnitudes is NaN only if one of them is
        return torch.where(reduce("ReduceSum", x.abs(), axes, keepdim).isnan(), instead(), found)

    if not x.is_floating_point() or assumes_finite():
        return found
    if (
        not capabilities().tuned_for_cpu
        or math.prod(size for size in x.shape if is_static(size)) < _WORTH_A_BRANCH
    ):
        return mend()
    return cond(reduce("ReduceSum", x, axes_of(x, None)).isnan(), mend, lambda: found)


def extreme(name: str, x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    found = reduce("ReduceMax" if name.endswith("max") else "ReduceMin", x, axes, keepdim)
    return _overridden(found, x, axes, keepdim, lambda: math.nan)


def _first(op_type: str, x: Tensor, axis: int, keepdim: bool) -> Tensor:
    shape = reduced_shape(x, [axis], keepdim)
    return onnx_op(op_type, x, shape=shape, dtype=torch.int64, axis=axis, keepdims=int(keepdim))


def _position(name: str, x: Tensor, dim: int, keepdim: bool) -> Tensor:
    axes = axes_of(x, dim)
    if not axes:
        return torch.zeros_like(x, dtype=torch.int64)
    found = _first("ArgMax" if name.endswith("max") else "ArgMin", x, axes[0], keepdim)
    return _overridden(
        found, x, axes, keepdim, lambda: _first("ArgMax", x.isnan().to(torch.uint8), axes[0], keepdim)
    )


@PATTERN.rewrites("amax amin max min")
def value(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    name = operator_name()
    if x.ndim and not x.is_floating_point() and (dim or not name.startswith("a")):  # torch.onnx needs a dim
        return decline("integers have no NaN")
    return extreme(name, x, axes_of(x, dim), keepdim)


@PATTERN.rewrites("max.dim min.dim")
def value_and_position(x: Tensor, dim: int, keepdim: bool) -> Any:
    name = operator_name()
    if not x.is_floating_point():
        return decline("integers have no NaN")
    return extreme(name, x, axes_of(x, dim), keepdim), _position(name, x, dim, keepdim)


@PATTERN.rewrites("argmax argmin")
def position(x: Tensor, dim: int | None, keepdim: bool) -> Any:
    name = operator_name()
    if dim is None and (keepdim or x.is_floating_point()):
        return _position(name, x.flatten(), 0, False).view([1] * x.ndim if keepdim else [])
    if dim is not None and x.is_floating_point():
        return _position(name, x, dim, keepdim)
    return decline("integers have no NaN")


@PATTERN.rewrites("fmax fmin")
def skipping_nan(a: Tensor, b: Tensor) -> Tensor:
    name = operator_name()
    dtype = common_dtype(a, b)
    a, b = a.to(dtype), b.to(dtype)
    if not dtype.is_floating_point or assumes_finite():
        return torch.maximum(a, b) if name == "fmax" else torch.minimum(a, b)
    return torch.where((a < b if name == "fmax" else a > b) | a.isnan(), b, a)
