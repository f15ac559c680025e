"""Small steps along one axis that the family shares, spelled as the ONNX nodes that are fastest."""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, take
from exportsafe.rules import assume, is_static, known, onnx_op

_FEW_ELEMENTS = 4096


def number(value: Any, dtype: torch.dtype, like: Tensor) -> Tensor:
    return torch.scalar_tensor(value, dtype=dtype, device=like.device)


def choose(condition: Any, a: Tensor, b: Tensor) -> Tensor:
    """`a if condition else b` without a branch."""
    if is_static(condition):
        return a if condition else b
    return torch.where(number(condition, torch.bool, a), a, b)


def quotient(top: Tensor, bottom: Any) -> Tensor:
    """Floor division of integers that are not negative."""
    return top // bottom if is_static(bottom, *top.shape) else onnx_op("Div", top, bottom)


def pick(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Replaces an axis by the entries at `index`, which may have any rank."""
    shape = replaced(x.shape, axis, *index.shape)
    if axis < x.ndim - 1 or axis == 0:
        return take(x, axis, index)
    # Gather copies single elements several times more slowly than GatherElements.
    index = index.reshape(index.numel()).int().expand(replaced(x.shape, axis, index.numel()))
    return onnx_op("GatherElements", x, index, axis=axis, shape=index.shape).reshape(shape)


def greatest(values: Tensor, at_least: int) -> Any:
    """The largest of some integers, as a size."""
    padded = torch.constant_pad_nd(values.flatten(), [0, 1], at_least)
    size = padded.amax(0).item()
    assume(size >= at_least)
    return size


def is_finite(x: Tensor) -> Tensor:
    """True only if every element is finite. A sum that overflows gives False too."""
    summed = onnx_op("ReduceSum", x, keepdims=0, shape=[])
    return onnx_op("Less", onnx_op("Abs", summed), number(math.inf, x.dtype, x), dtype=torch.bool)


def is_small(x: Tensor) -> bool:
    """Whether a test for NaN costs more than it can save."""
    return known(x.numel() <= _FEW_ELEMENTS)
