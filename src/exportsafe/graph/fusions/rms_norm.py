"""`x / sqrt(mean(x ** 2) + epsilon) * weight`, however it is spelled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.fusions.matching import either_way, is_private, number
from exportsafe.graph.fusions.scope import Scope
from exportsafe.graph.values import HALVES, DType, attribute, dims, made_by, never_empty, reduced_axes


@dataclass(frozen=True)
class _Norm:
    x: Any
    epsilon: float
    sizes: list[int]  # of the last axes, over which the mean is taken


def as_one_node(scope: Scope, op: Builder, node: Any) -> Replacement:
    for normalized, weight in either_way(node.outputs[0], "Mul"):
        if norm := _weighted(normalized, weight):
            return _emit(op, norm, weight)
    norm = _norm(node.outputs[0])
    if norm is None or _is_weighted_next(node.outputs[0]):
        return None
    return _emit(op, norm, np.ones(norm.sizes, np.float32))


def as_quotient(op: Builder, node: Any) -> Replacement:
    """Runtimes fuse the norm when they load it, if it squares by Pow and divides by the root."""
    norm = _norm(node.outputs[0])
    if norm is None:
        return None
    square, axes = op.Pow(norm.x, 2), list(range(-len(norm.sizes), 0))
    return op.Div(norm.x, op.Sqrt(op.Add(op.ReduceMean(square, axes), norm.epsilon)))


def _emit(op: Builder, norm: _Norm, weight: Any) -> ir.Value:
    return op.RMSNormalization(norm.x, weight, axis=-len(norm.sizes), epsilon=norm.epsilon)


def _weighted(normalized: ir.Value, weight: ir.Value) -> _Norm | None:
    """The operator too normalizes half precision in float32, and rounds before the weight."""
    narrow: Any = made_by(normalized, "Cast")
    norm = _norm(narrow.inputs[0] if narrow else normalized)
    if norm is None or dims(weight) != norm.sizes or not is_private(normalized):
        return None
    if narrow is None:
        return norm
    widen: Any = made_by(norm.x, "Cast")
    is_half = widen and widen.inputs[0].dtype == weight.dtype and weight.dtype in HALVES
    return _Norm(widen.inputs[0], norm.epsilon, norm.sizes) if is_half else None


def _is_weighted_next(value: ir.Value) -> bool:
    if is_private(value) and value.consumers()[0].op_type == "Cast":
        value = value.consumers()[0].outputs[0]
    products = [pair for reader in value.consumers() for pair in either_way(reader.outputs[0], "Mul")]
    return any(first is value and _weighted(first, weight) for first, weight in products)


def _norm(value: ir.Value) -> _Norm | None:
    quotient: Any = made_by(value, "Div")
    found = [(x, _under_inverse_root(factor)) for x, factor in either_way(value, "Mul")]
    found += [(quotient.inputs[0], _under_root(quotient.inputs[1]))] if quotient else []
    for x, total in found if value.dtype == DType.FLOAT else ():
        for mean, epsilon in either_way(total, "Add"):
            sizes, added = _mean_square_of(x, mean), number(epsilon)
            if sizes and added is not None and len(dims(epsilon) or ()) <= len(dims(x) or ()):
                return _Norm(x, added, sizes)
    return None


def _under_root(value: ir.Value) -> Any:
    node: Any = made_by(value, "Sqrt", "Pow")
    return node.inputs[0] if node and (node.op_type == "Sqrt" or number(node.inputs[1]) == 0.5) else None


def _under_inverse_root(value: ir.Value) -> Any:
    node: Any = made_by(value, "Div", "Pow", "Reciprocal")
    if node is None or node.op_type == "Pow":
        return node.inputs[0] if node and number(node.inputs[1]) == -0.5 else None
    return _under_root(node.inputs[-1]) if len(node.inputs) == 1 or number(node.inputs[0]) == 1 else None


def _mean_square_of(x: ir.Value, value: ir.Value) -> Any:
    """The sizes that it is taken over, if they are the last and are fixed."""
    mean: Any = made_by(value, "ReduceMean")
    square: Any = mean and made_by(mean.inputs[0], "Mul", "Pow")
    if not square or square.inputs[0] is not x or not attribute(mean, "keepdims", 1):
        return None
    is_square = square.inputs[1] is x if square.op_type == "Mul" else number(square.inputs[1]) == 2
    axes, sizes = reduced_axes(mean), dims(x)
    if not is_square or not axes or not sizes or len(dims(value) or ()) != len(sizes):
        return None
    first = len(sizes) - len(axes)
    are_last = sorted(axis % len(sizes) for axis in axes) == list(range(first, len(sizes)))
    return sizes[first:] if are_last and never_empty(sizes[first:]) else None
