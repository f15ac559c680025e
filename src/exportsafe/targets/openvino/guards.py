"""Kernels that lose a NaN, or the relative precision of a tail."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import attribute, constant, operand
from exportsafe.targets.openvino.emitting import as_written


def _may_be_nan(value: ir.Value | None) -> bool:
    if value is None or value.dtype is None or not value.dtype.is_floating_point():
        return False
    content = constant(value)
    return content is None or bool(np.isnan(content).any())


def _keeping_nan(op: Builder, result: ir.Value, *operands: Any) -> ir.Value:
    for value in filter(_may_be_nan, operands):
        result = op.Where(op.IsNaN(value), value, result)
    return result


def _elementwise(op: Builder, node: Any) -> Replacement:
    if not any(map(_may_be_nan, node.inputs)):
        return None
    return _keeping_nan(op, *op.again(*node.inputs), *node.inputs)


def _clip(op: Builder, node: Any) -> Replacement:
    """An absent bound stands for the largest finite number, which would clip an infinity."""
    x = node.inputs[0]
    if not x.dtype.is_floating_point():
        return None
    low, high = (operand(node, i) or op.constant(end, x.dtype) for i, end in ((1, -math.inf), (2, math.inf)))
    return _keeping_nan(op, *op.again(x, low, high), x, low, high)


@as_written
def _relu(op: Builder, node: Any) -> Replacement:
    """Max keeps a NaN in its second operand."""
    return op.Max(0, node.inputs[0]) if _may_be_nan(node.inputs[0]) else None


def _leaky_relu(op: Builder, node: Any) -> Replacement:
    x = node.inputs[0]
    return op.Where(op.Less(0, x), x, op.Mul(x, 0)) if attribute(node, "alpha") == 0 else None


def hard_sigmoid(op: Builder, node: Any) -> Replacement:
    """A beta of 0 would be read as 0.5."""
    line = op.Add(op.Mul(node.inputs[0], attribute(node, "alpha", 0.2)), attribute(node, "beta", 0.5))
    return op.Clip(line, 0, 1)


def _exp(op: Builder, node: Any) -> Replacement:
    """The kernel overflows a little early, and makes infinity of NaN. Adding x restores only that."""
    x = node.inputs[0]
    return op.Where(op.Less(x, 88), op.Exp(x), op.Add(op.Mul(op.Exp(op.Sub(x, 1)), math.e), x))


@as_written
def _softplus(op: Builder, node: Any) -> Replacement:
    """The lower tail is noise of either sign. There it is the series of log(1 + e) in e = exp(x)."""
    x = node.inputs[0]
    e = op.Exp(x)
    tail = op.Mul(e, op.Sub(1, op.Mul(e, op.Sub(0.5, op.Mul(e, 1 / 3)))))
    return op.Where(op.Less(x, -4), tail, op.Softplus(x))


def _mish(op: Builder, node: Any) -> Replacement:
    return op.Mul(node.inputs[0], op.Tanh(op.Softplus(node.inputs[0])))


def _erf(op: Builder, node: Any) -> Replacement:
    """Near 0 only the absolute error is small, which is enough for a sum such as GELU's."""
    x, readers = node.inputs[0], {use.node.op_type for use in node.outputs[0].uses()}
    if readers == {"Add"}:
        return None
    square = op.Mul(x, x)
    series = op.Mul(x, op.Sub(1, op.Mul(square, op.Sub(1 / 3, op.Mul(square, 0.1)))))
    return op.Where(op.Less(square, 0.02), op.Mul(series, 2 / math.sqrt(math.pi)), op.Erf(x))


@as_written
def _softmax(op: Builder, node: Any) -> Replacement:
    """A NaN stays in its place, where torch fills the row. A product with the row spreads it anyway."""
    output, axis = node.outputs[0], attribute(node, "axis", -1)
    only_weighs = all(use.node.op_type == "MatMul" and use.idx == 0 for use in output.uses())
    if only_weighs and axis == -1 and not output.is_graph_output():
        return None
    (result,) = op.again(*node.inputs)
    return _keeping_nan(op, result, op.ReduceSum(result, [axis]))


GUARDS: dict[str, Rule] = {
    "Celu": _elementwise,
    "Clip": _clip,
    "Erf": _erf,
    "Exp": _exp,
    "HardSigmoid": hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "LogSoftmax": _softmax,
    "Max": _elementwise,
    "Min": _elementwise,
    "Mish": _mish,
    "Relu": _relu,
    "Softmax": _softmax,
    "Softplus": _softplus,
}
