"""Keeps float16 on the operators that carry a model's arithmetic."""

from __future__ import annotations

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.values import DType

# Widening these would throw away the speed of a float16 model on a GPU. Where a provider lacks one,
# ONNX Runtime widens float16 by itself.
_OPERATORS = frozenset(
    [
        "Abs",
        "Add",
        "AveragePool",
        "BatchNormalization",
        "Conv",
        "ConvTranspose",
        "Div",
        "Einsum",
        "Erf",
        "Exp",
        "Gelu",
        "Gemm",
        "GlobalAveragePool",
        "HardSigmoid",
        "InstanceNormalization",
        "LeakyRelu",
        "Log",
        "LogSoftmax",
        "MatMul",
        "MaxPool",
        "Mul",
        "Neg",
        "Pad",
        "Pow",
        "Reciprocal",
        "ReduceMax",
        "ReduceMean",
        "ReduceSum",
        "Relu",
        "Resize",
        "Sigmoid",
        "Softmax",
        "Sqrt",
        "Sub",
        "Tanh",
        "Where",
    ]
)


def runs_with_float16(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    if node.op_type in _OPERATORS:
        bound = {slot: DType.FLOAT if dtype == DType.FLOAT16 else dtype for slot, dtype in bound.items()}
    return kernels.runs(node, bound, opset)
