"""A batch norm with fixed statistics becomes part of the weights of the layer before it."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import HALVES, DType, attribute, dims, is_constant, is_used, made_by, operand


def into_product(op: Builder, norm: Any) -> Replacement:
    """Only spells the arithmetic out. `fold_weights` stores its results."""
    layer = _layer_before(norm)
    if layer is None or not all(_norm_after(user) == norm.inputs[1:] for user, _ in layer.inputs[1].uses()):
        return None  # a weight that serves several norms would be stored once for each
    weight, bias, dtype = layer.inputs[1], operand(layer, 2), layer.inputs[1].dtype
    wide = DType.FLOAT if dtype in HALVES else dtype
    scale, shift, mean, variance = (op.cast(value, wide) for value in norm.inputs[1:])
    factor = op.Div(scale, op.Sqrt(op.Add(variance, attribute(norm, "epsilon", 1e-5))))
    offset = op.Neg(mean) if bias is None else op.Sub(op.cast(bias, wide), mean)
    weight = _scaled(op, layer, op.cast(weight, wide), factor)
    operands = op.cast(weight, dtype), op.cast(op.Add(op.Mul(offset, factor), shift), dtype)
    return op.like(layer, layer.inputs[0], *operands)


def _layer_before(norm: Any) -> Any:
    layer: Any = made_by(norm.inputs[0], "Conv", "ConvTranspose", "Gemm")
    if layer is None or "own" in layer.meta or layer.graph is not norm.graph or not _norm_after(layer):
        return None
    if attribute(norm, "training_mode", 0) or any(map(is_used, norm.outputs[1:])):
        return None
    fixed = all(value is None or is_constant(value) for value in (*layer.inputs[1:], *norm.inputs[1:]))
    return layer if fixed and attribute(layer, "beta", 1) == 1 else None


def _norm_after(layer: ir.Node) -> Any:
    """The statistics of the batch norm that alone reads the layer's result."""
    (result, *_), readers = layer.outputs, layer.outputs[0].consumers()
    is_alone = len(readers) == 1 and not result.is_graph_output()
    return readers[0].inputs[1:] if is_alone and readers[0].op_type == "BatchNormalization" else None


def _scaled(op: Builder, layer: ir.Node, weight: ir.Value, factor: ir.Value) -> ir.Value:
    sizes: Any = dims(weight)
    if layer.op_type == "ConvTranspose":  # its weight is [inputs, outputs of one group, ...]
        groups = attribute(layer, "group", 1)
        grouped = op.Reshape(weight, [groups, sizes[0] // groups, sizes[1], -1])
        return op.Reshape(op.Mul(grouped, op.Reshape(factor, [groups, 1, -1, 1])), sizes)
    if layer.op_type == "Gemm" and not attribute(layer, "transB", 0):
        return op.Mul(weight, factor)
    return op.Mul(weight, op.Reshape(factor, [-1] + [1] * (len(sizes) - 1)))
