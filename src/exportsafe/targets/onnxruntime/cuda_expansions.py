"""Operators that the CUDA provider would leave to the CPU, or round, in terms of others. In opset 18."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, made_by, operand
from exportsafe.targets.expansions import doubles, integers

_WORD = 2**32
_ATAN_LIMIT = 1e18  # beyond it the angle rounds to a right one
_ATAN_STEPS = 2
_WRITTEN_IN_FLOAT64 = ("Acos", "Acosh", "Asin", "Asinh", "Atanh", "Celu", "Cosh", "Sinh", "Tan")
_LOST_IN_OPSET_22 = ("Elu", "Selu", "ThresholdedRelu")  # as is InstanceNormalization


def _holds_flags(x: ir.Value) -> bool:
    cast: Any = made_by(x, "Cast")
    return cast is not None and cast.inputs[0].dtype == DType.BOOL


def _float_that_holds(x: Any) -> ir.DataType | None:
    """None for integers that may need 64 bits."""
    if _holds_flags(x) or x.dtype.bitwidth <= 16:
        return DType.FLOAT
    return DType.DOUBLE if x.dtype.bitwidth <= 32 else None


def _words(op: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The signed upper half and the unsigned lower half of an int64, each in float64."""
    lower = op.Mod(x, _WORD)
    return op.cast(op.Div(op.Sub(x, lower), _WORD), DType.DOUBLE), op.cast(lower, DType.DOUBLE)


def _position_of_extreme(op: Builder, node: Any) -> Replacement:
    """An int64 is compared by its upper half, and among equals by its lower half."""
    x = node.inputs[0]
    if x.dtype is None or x.dtype.is_floating_point() or x.dtype == DType.UINT64:
        return None
    if dtype := _float_that_holds(x):
        return op.again(op.cast(x, dtype))
    reduction, loser = ("ReduceMax", -1) if node.op_type == "ArgMax" else ("ReduceMin", _WORD)
    upper, lower = _words(op, x)
    is_best = op.Equal(upper, op.emit(reduction, upper, [attribute(node, "axis", 0)]))
    return op.again(op.Where(is_best, lower, loser))


def _extreme(op: Builder, node: Any) -> Replacement:
    """The extreme of nothing is infinite, and is clipped to the end of the integers' range."""
    x, *axes = node.inputs
    if x.dtype not in (DType.INT32, DType.INT64) or _holds_flags(x):
        return None

    def reduced(values: ir.Value, lowest: int) -> ir.Value:
        return op.cast(op.Clip(*op.again(values, *axes), lowest, lowest + _WORD - 1), x.dtype)

    if x.dtype == DType.INT32:
        return reduced(op.cast(x, DType.DOUBLE), -_WORD // 2)
    upper, lower = _words(op, x)
    is_best = op.Equal(upper, *op.again(upper, *axes, keepdims=1))
    rivals = op.Where(is_best, lower, -1 if node.op_type == "ReduceMax" else _WORD)
    return op.Add(op.Mul(reduced(upper, -_WORD // 2), _WORD), reduced(rivals, 0))


def _sum(op: Builder, node: Any) -> Replacement:
    """The sums that the CPU's repair leaves alone are those that are exact in float64."""
    x, *axes = node.inputs
    if x.dtype not in (DType.INT32, DType.INT64) or node.meta.get("repaired"):
        return None
    exact = integers.REPAIRS["ReduceSum"](op, node)
    return exact or op.cast(op.again(op.cast(x, DType.DOUBLE), *axes)[0], x.dtype)


def _pad(op: Builder, node: Any) -> Replacement:
    """Of an int64, the elements' positions are padded, and then looked up. Position 0 is the filling."""
    x, pads, axes = node.inputs[0], node.inputs[1], node.inputs[3:]
    filling = operand(node, 2)
    if x.dtype is None or not x.dtype.is_integer():
        return None
    if x.dtype.bitwidth <= 32:
        dtype = DType.FLOAT if x.dtype.bitwidth <= 16 else DType.DOUBLE
        (padded,) = op.again(op.cast(x, dtype), pads, filling and op.cast(filling, dtype), *axes)
        return op.cast(padded, x.dtype)
    first = op.constant([0], x.dtype) if filling is None else op.Reshape(filling, [1])
    table = op.Concat(first, op.Reshape(x, [-1]), axis=0)
    positions = op.cast(op.Range(np.int64(1), op.Size(table), np.int64(1)), DType.DOUBLE)
    (padded,) = op.again(op.Reshape(positions, op.Shape(x), allowzero=1), pads, None, *axes)
    return op.Gather(table, op.cast(padded, DType.INT64))


def _atan(op: Builder, node: Any) -> Replacement:
    """The first guess is within 0.08. Each step subtracts the tangent of the error, which cubes that."""
    if node.inputs[0].dtype != DType.FLOAT:
        return None
    x = op.Clip(node.inputs[0], -_ATAN_LIMIT, _ATAN_LIMIT)
    angle = op.Mul(op.Div(x, op.Add(op.Abs(x), 1)), math.pi / 2)
    for _ in range(_ATAN_STEPS):
        sin, cos = op.Sin(angle), op.Cos(angle)
        angle = op.Sub(angle, op.Div(op.Sub(sin, op.Mul(x, cos)), op.Add(cos, op.Mul(x, sin))))
    return angle


def _through_float64(op: Builder, node: Any) -> Replacement:
    """In float64 the CPU has no kernel either, so the common expansions write the operator out."""
    if node.inputs[0].dtype != DType.FLOAT:
        return None
    return op.cast(op.again(op.cast(node.inputs[0], DType.DOUBLE))[0], DType.FLOAT)


def _instance_normalization(op: Builder, node: Any) -> Replacement:
    is_float32 = node.inputs[0].dtype == DType.FLOAT
    return doubles.EXPANSIONS["InstanceNormalization"](op, node) if is_float32 else None


EXPANSIONS: dict[str, Rule] = {
    **dict.fromkeys(_WRITTEN_IN_FLOAT64 + _LOST_IN_OPSET_22, _through_float64),
    "ArgMax": _position_of_extreme,
    "ArgMin": _position_of_extreme,
    "Atan": _atan,
    "InstanceNormalization": _instance_normalization,
    "NonZero": doubles.EXPANSIONS["NonZero"],
    "Pad": _pad,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
    "ReduceSum": _sum,
}
