"""Keeps half precision wherever that is no less accurate than eager, which accumulates in float32."""

from __future__ import annotations

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.values import HALVES, RANDOM_OPS, DType, attribute

# A kernel may keep its running result in the operands' dtype.
_ACCUMULATING = {"CumProd", "CumSum", "DFT", "Det", "STFT", "Mean", "ReduceL1", "ReduceLogSum", "ReduceProd"}
# A power or an exponential overflows on the way to a result that fits.
_OVERFLOWING = {"GlobalLpPool", "LRN", "LpNormalization", "LpPool", "MeanVarianceNormalization"}
_OVERFLOWING |= {"Mish", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare", "Softplus"}
_OVERFLOWING |= {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
# Positions need more digits than values do.
_POSITIONING = {"AffineGrid", "DeformConv", "GridSample", "MaxRoiPool", "Range", "RoiAlign"}
# The runtime widens a node by casting its operands, which would not reach or would change these dtypes.
_TYPED_OTHERWISE = {*RANDOM_OPS, "BitCast", "DequantizeLinear", "EyeLike", "QuantizeLinear"}
_NEED_FLOAT32 = frozenset(_ACCUMULATING | _OVERFLOWING | _POSITIONING | _TYPED_OTHERWISE)

_STEPS = ("Ceil", "Floor", "Mod", "Round")
_ARITHMETIC = ("Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where")
_LOOK_AHEAD = 6


def _leads_to_a_step(node: ir.Node, depth: int = _LOOK_AHEAD) -> bool:
    """Between nodes that it widens itself, ONNX Runtime skips eager's rounding, which decides a floor."""
    if node.op_type == "Cast" and DType(attribute(node, "to")).is_integer():
        return True
    if node.op_type not in _ARITHMETIC or not depth:
        return node.op_type in _STEPS
    return any(_leads_to_a_step(user, depth - 1) for user in node.outputs[0].consumers())


def runs_if_widened(
    node: ir.Node, bound: kernels.Binding, opset: int, halves: tuple[ir.DataType, ...] = HALVES
) -> bool:
    """Whether the CPU runs the node, at least in float32, and half precision is accurate enough for it."""
    if DType.FLOAT16 in bound.values() and node.op_type != "Cast" and _leads_to_a_step(node):
        return False
    if kernels.runs(node, bound, opset):
        return True
    if node.op_type in _NEED_FLOAT32 or attribute(node, "reduction", "none") != "none":
        return False
    widened = {slot: DType.FLOAT if dtype in halves else dtype for slot, dtype in bound.items()}
    return kernels.is_valid(node.op_type, bound, opset) and kernels.runs(node, widened, opset)


def runs_with_float16(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    """Where a provider lacks a float16 kernel, ONNX Runtime widens the node by itself."""
    return runs_if_widened(node, bound, opset, (DType.FLOAT16,))
