"""The operators, dtypes and attributes that TensorRT takes, as found by probing TensorRT for RTX 1.7."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.values import HALVES, DType, attribute, dims, is_used, rank, schema_of

_FLOATS = frozenset({DType.FLOAT, *HALVES})
_NUMBERS = _FLOATS | {DType.INT32, DType.INT64}
_ANY = _NUMBERS | {DType.BOOL}
# What an input or an output may be. The builder takes int8 within the graph too, but reads it as quantized.
BOUNDARY_DTYPES = _ANY | {DType.UINT8, DType.INT8, DType.DOUBLE}

_OPERATORS = {
    _ANY: """And Concat Constant ConstantOfShape DepthToSpace Dropout Equal Expand EyeLike Flatten Gather
        GatherElements GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OneHot Or Pad
        ReduceMax ReduceMin Reshape ReverseSequence ScatterElements ScatterND Slice SpaceToDepth Split
        Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where Xor""",
    _NUMBERS: """Abs Add ArgMax ArgMin BlackmanWindow Clip CumSum Div HammingWindow HannWindow Max Min Mod Mul
        Neg Pow Range ReduceL1 ReduceMean ReduceProd ReduceSum ReduceSumSquare Sign Sub TopK""",
    _FLOATS: """Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Conv ConvTranspose
        Cos Cosh Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
        GridSample GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization LRN LSTM
        LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool MatMul MaxPool Mean
        MeanVarianceNormalization Mish PRelu RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike Reciprocal ReduceL2 ReduceLogSum ReduceLogSumExp Relu Resize Round STFT Selu Shrink
        Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Sum Swish Tan Tanh ThresholdedRelu""",
    _FLOATS | {DType.BOOL}: "Attention",
    _FLOATS | {DType.INT64}: "RotaryEmbedding",
    _FLOATS | {DType.INT8}: "DequantizeLinear QuantizeLinear",
}
_DTYPES = {op_type: dtypes for dtypes, names in _OPERATORS.items() for op_type in names.split()}
# The type variables that stand for positions and lengths, in operators that otherwise take only floats.
_COUNTS = {"MaxPool": "I", "GRU": "T1", "LSTM": "T1", "RNN": "T1", "STFT": "T2"}

SIZED_BY_VALUES = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
LIST_OPERATORS = frozenset(
    {"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase"}
    | {"SequenceInsert", "SequenceLength", "SequenceMap", "SplitToSequence"}
)
PLUGINS = frozenset({"DeformConv", "MaxRoiPool", "RoiAlign"})
# `refusals` judges these, and has more to say than that a kernel is missing.
_JUDGED_ELSEWHERE = SIZED_BY_VALUES | LIST_OPERATORS | PLUGINS
_JUDGED_ELSEWHERE |= {"Cast", "CastLike", "Identity", "If", "Loop", "Scan", "Shape", "Size"}


def runs(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    """ONNX Runtime computes the values when the file is verified, so it must have the kernel too."""
    if node.op_type in _JUDGED_ELSEWHERE:
        return True
    dtypes = {dtype for slot, dtype in bound.items() if slot != _COUNTS.get(node.op_type)}
    if node.op_type not in _DTYPES or not dtypes <= _DTYPES[node.op_type]:
        return False
    if node.op_type in _LIMITS and not _LIMITS[node.op_type](node):
        return False
    widened: kernels.Binding = {slot: DType.FLOAT if x in HALVES else x for slot, x in bound.items()}
    # bfloat16 came late to many schemas.
    if DType.BFLOAT16 in bound.values() and not _is_in_schema(node, bound, opset):
        return False
    return kernels.runs(node, widened, opset)


def _is_in_schema(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    schema = schema_of(node.op_type, opset)
    return schema is not None and all(
        f"tensor({bound[kind.type_param_str].name.lower()})" in kind.allowed_type_strs
        for kind in schema.type_constraints
        if kind.type_param_str in bound
    )


def _has_one_result(node: Any) -> bool:
    return not any(map(is_used, node.outputs[1:]))


def _is_plain_pooling(node: Any) -> bool:
    return _has_one_result(node) and set(attribute(node, "dilations", ())) <= {1}


def _has_fixed_filters(node: Any) -> bool:
    sizes = dims(node.inputs[1]) or ()
    return all(isinstance(size, int) for size in sizes) and (rank(node.inputs[1]) or 0) <= 5


def _overwrites(node: Any) -> bool:
    return attribute(node, "reduction", "none") == "none"


_LIMITS: dict[str, Callable[[Any], bool]] = {
    "AveragePool": _is_plain_pooling,
    "Conv": _has_fixed_filters,
    "ConvTranspose": _has_fixed_filters,
    "EyeLike": lambda node: node.inputs[0].shape is not None and node.inputs[0].shape.is_static(),
    "LayerNormalization": _has_one_result,
    "MaxPool": _is_plain_pooling,
    "ScatterElements": _overwrites,
    "ScatterND": _overwrites,
}
