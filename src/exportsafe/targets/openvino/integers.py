"""Integer kernels that go through float32, and so round above 2**24, or that saturate."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.values import DType, attribute, constant, made_by, rank, reduced_axes
from exportsafe.targets.openvino.emitting import MOVERS, as_written, exempt

_LOOK_BACK = 6
_CHUNK = 256  # any 32-bit integer, divided by this, is exact in float32
_SHORT = 2**16


def _is_small(value: Any, depth: int = _LOOK_BACK) -> bool:
    """Whether float32 holds the value exactly: a widened short integer, or about the length of one axis."""
    if (array := constant(value)) is not None:
        return bool((abs(array.astype(np.float64)) <= _SHORT).all())
    if value.dtype is not None and value.dtype.bitwidth <= 16:
        return not value.dtype.is_floating_point()
    node: Any = made_by(value, "Add", "Cast", "Div", "Max", "Min", "Neg", "Shape", "Sub", *MOVERS)
    if node is None or not depth or value.dtype is None or not value.dtype.is_integer():
        return False
    parts = node.inputs if node.op_type in ("Add", "Concat", "Max", "Min", "Sub") else node.inputs[:1]
    return node.op_type == "Shape" or all(_is_small(part, depth - 1) for part in parts)


def _quotient(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Rounded towards zero. Dividing what the first estimate leaves over brings it to within one."""
    quotient = op.Div(a, b)
    if _is_small(a):
        return quotient
    quotient = op.Add(quotient, op.Div(op.Sub(a, op.Mul(quotient, b)), b))
    left = op.Mul(op.Sub(a, op.Mul(quotient, b)), op.Sign(a))
    too_near, too_far = op.LessOrEqual(op.Abs(b), left), op.Less(left, 0)
    step = op.Sub(op.cast(too_near, a.dtype), op.cast(too_far, a.dtype))
    return op.Add(quotient, op.Mul(step, op.Mul(op.Sign(a), op.Sign(b))))


@as_written
def divide(op: Builder, node: Any) -> Replacement:
    return None if _is_small(node.inputs[0]) else _quotient(op, *node.inputs)


@as_written
def remainder(op: Builder, node: Any) -> Replacement:
    """Small operands need this too: at load, the Mod of a dynamic size may be taken for a constant."""
    a, b = node.inputs
    left = op.Sub(a, op.Mul(_quotient(op, a, b), b))
    if attribute(node, "fmod", 0):
        return left
    return op.Where(op.Less(op.Mul(left, op.Sign(b)), 0), op.Add(left, b), left)


def _axes(node: Any) -> list[int] | None:
    axes, count = reduced_axes(node), rank(node.inputs[0])
    if axes is None or not count or (not axes and attribute(node, "noop_with_empty_axes", 0)):
        return None
    return [axis % count for axis in axes or range(count)]


def _squeezed(op: Builder, result: ir.Value, axes: list[int]) -> ir.Value:
    return result if attribute(op.origin, "keepdims", 1) else op.Squeeze(result, axes)


@as_written
def total(op: Builder, node: Any) -> Replacement:
    """CumSum is the one kernel that adds integers as such."""
    x, axes = node.inputs[0], _axes(node)
    if not x.dtype.is_integer() or axes is None:
        return None
    for axis in axes:
        zeros = op.Mul(op.ReduceSum(op.Slice(x, [0], [0], [axis]), [axis]), 0)  # the axis may be empty
        x = op.Slice(op.CumSum(op.Concat(zeros, x, axis=axis), np.int64(axis)), [-1], [END], [axis])
    return _squeezed(op, x, axes)


@as_written
def extreme(op: Builder, node: Any) -> Replacement:
    """The high bits first, then the low bits of the elements that have them."""
    x, axes = node.inputs[0], _axes(node)
    if axes is None or _is_small(x):
        return None
    loser = -2 * _CHUNK if node.op_type == "ReduceMax" else 2 * _CHUNK
    high = op.Div(x, _CHUNK)
    best = op.emit(node.op_type, high, axes)
    low = op.Where(op.Equal(high, best), op.Sub(x, op.Mul(high, _CHUNK)), loser)
    return _squeezed(op, op.Add(op.Mul(best, _CHUNK), op.emit(node.op_type, low, axes)), axes)


def wrapping_cast(op: Builder, x: Any, to: ir.DataType) -> Replacement:
    """To 8 or 16 bits."""
    if x.dtype in (DType.BOOL, to) or (
        x.dtype.is_integer() and to.min <= x.dtype.min <= x.dtype.max <= to.max
    ):
        return None
    span, start = 2**to.bitwidth, len(op.nodes)
    wide = op.Sub(op.cast(x, DType.INT32), to.min)
    near = op.Sub(wide, op.Mul(op.Div(wide, span), span))
    result = op.cast(op.Add(op.Mod(op.Add(near, 2 * span), span), to.min), to)
    exempt(op, start)
    return result
