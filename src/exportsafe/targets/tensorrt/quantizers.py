"""TensorRT quantizes only to int8, around zero. Every other quantizer is written out as arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import DType, attribute, is_constant, made_by, operand, rank
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, rewrite


def expand_quantizers(model: ir.Model) -> list[str]:
    for node in [node for node in annotated_nodes(model, *_RULES) if not _is_native(node)]:
        rewrite(model, _RULES[node.op_type], node)
    return []


def _is_native(node: Any) -> bool:
    """A stored weight, or a QuantizeLinear with all its readers."""
    if node.op_type == "DequantizeLinear":
        source = made_by(node.inputs[0], "QuantizeLinear")
        return _is_native(source) if source else is_constant(node.inputs[0]) and _is_symmetric(node)
    if node.op_type != "QuantizeLinear" or node.outputs[0].is_graph_output():
        return False
    readers = [use.node for use in node.outputs[0].uses()]
    return _is_symmetric(node) and all(x.op_type == "DequantizeLinear" and _is_symmetric(x) for x in readers)


def _is_symmetric(node: Any) -> bool:
    codes = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
    scale, zero = node.inputs[1], operand(node, 2)
    if codes.dtype != DType.INT8 or not rank(codes):
        return False
    return _all_are(scale, np.greater) and (zero is None or _all_are(zero, np.equal))


def _all_are(value: Any, relation_to_zero: np.ufunc) -> bool:
    return is_constant(value) and bool(relation_to_zero(value.const_value.numpy(), 0).all())


def _aligned(op: Builder, node: Any, parameter: ir.Value) -> ir.Value:
    """A scale or a zero point, shaped to broadcast against the first operand."""
    x, axis = node.inputs[0], attribute(node, "axis", 1)
    if not rank(parameter) or parameter.shape == [1]:
        return op.Reshape(parameter, []) if rank(parameter) else parameter
    if block := attribute(node, "block_size", 0):
        positions = op.Range(0, op.Gather(op.Shape(x), np.int64(axis)), 1)
        return op.Gather(parameter, op.Div(positions, block), axis=axis)
    return op.Reshape(parameter, [-1] + [1] * (len(x.shape) - 1 - axis % len(x.shape)))


def _quantize(op: Builder, node: Any) -> Replacement:
    (x, scale), zero, dtype = node.inputs[:2], operand(node, 2), node.outputs[0].dtype
    if not dtype.is_integer() or dtype.bitwidth < 8 or x.shape is None:
        return None
    steps = op.cast(op.Round(op.Div(op.cast(x, scale.dtype), _aligned(op, node, scale))), DType.FLOAT)
    if zero is not None:
        steps = op.Add(steps, _aligned(op, node, op.cast(zero, DType.FLOAT)))
    return op.cast(op.Clip(steps, dtype.min, dtype.max), dtype)


def _dequantize(op: Builder, node: Any) -> Replacement:
    (x, scale), zero = node.inputs[:2], operand(node, 2)
    if not x.dtype.is_integer() or x.dtype.bitwidth < 8 or x.shape is None:
        return None
    steps = op.cast(x, DType.FLOAT)
    if zero is not None:
        steps = op.Sub(steps, _aligned(op, node, op.cast(zero, DType.FLOAT)))
    return op.cast(op.Mul(steps, _aligned(op, node, op.cast(scale, DType.FLOAT))), node.outputs[0].dtype)


def _integer_product(op: Builder, node: Any) -> Replacement:
    a, b = (op.cast(x, DType.INT32) for x in node.inputs[:2])
    if (zero := operand(node, 2)) is not None:
        per_row = op.Unsqueeze(zero, [1]) if rank(zero) == 1 else zero
        a = op.Sub(a, op.cast(per_row, DType.INT32))
    if (zero := operand(node, 3)) is not None:
        b = op.Sub(b, op.cast(zero, DType.INT32))
    return op.MatMul(a, b)


_RULES = {"DequantizeLinear": _dequantize, "MatMulInteger": _integer_product, "QuantizeLinear": _quantize}
