"""Shapes and steps along one axis, and the operators that come in one, two and three spatial axes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import onnx_op, operator_name


def steps(count: Any, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> list[Any]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """ONNX's Gather: the axis gives way to the index's axes. Negative entries count from the end."""
    return onnx_op("Gather", x, index, axis=axis, shape=replaced(x.shape, axis, *index.shape))


def product(a: Tensor, b: Tensor) -> Tensor:
    """One MatMul. The operand of higher rank has all of the batch axes."""
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    return onnx_op("MatMul", a, b, shape=[*batch, a.shape[-2], b.shape[-1]])


def each_rank(templates: str) -> list[str]:
    """The names, with 1, 2 and 3 in place of {}."""
    return list(dict.fromkeys(name.format(rank) for name in templates.split() for rank in (1, 2, 3)))


def spatial_rank() -> int:
    """2, in a rule that was called for max_pool2d."""
    return int(next(filter(str.isdigit, operator_name())))
