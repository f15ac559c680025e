"""The operators and dtypes that OpenVINO's CPU plugin takes, and other forms of some that it does not."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.kernels import Binding
from exportsafe.graph.values import DType, attribute, constant, integers, operand, rank
from exportsafe.targets.onnxruntime.half_precision import runs_with_float16

_UNKNOWN = frozenset(
    {"Bernoulli", "BitCast", "CumProd", "Det", "ImageDecoder", "MelWeightMatrix", "TfIdfVectorizer"}
    | {"Optional", "OptionalGetElement", "OptionalHasElement"}
    | {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
)
# Their results saturate in 8 and 16 bits, where torch's wrap around.
_SATURATING = frozenset({"Abs", "Add", "BitwiseNot", "CumSum", "Div", "Mod", "Mul", "Neg", "Pow", "Sub"})
# These would compute on integers in float32.
_FLOATS_ONLY = frozenset({"Einsum", "Gemm", "MatMul"})
SHORT_INTEGERS = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def runs(node: ir.Node, bound: Binding, opset: int) -> bool:
    """ONNX Runtime must take the node too, as it verifies the file where OpenVINO is not installed."""
    kind, dtype = node.op_type, bound.get("T")
    if kind in _UNKNOWN or "Sequence" in kind.replace("ReverseSequence", "") or kind == "BitShift":
        return False
    if kind not in ("Cast", "Identity", "Shape") and DType.DOUBLE in bound.values():
        return False
    if kind in _SATURATING and dtype in SHORT_INTEGERS:
        return False
    if kind in _FLOATS_ONLY and dtype is not None and dtype.is_integer():
        return False
    if kind == "Pad" and attribute(node, "mode") == "wrap":
        return False
    return runs_with_float16(node, bound, opset)


def _wrapping_pad(op: Builder, node: Any) -> Replacement:
    x, pads, count = node.inputs[0], node.inputs[1], rank(node.inputs[0])
    axes = list(range(count or 0)) if operand(node, 3) is None else integers(node.inputs[3])
    if attribute(node, "mode") != "wrap" or not axes:
        return None
    known = integers(pads)
    for place, axis in enumerate(axes):
        if known is None or known[place] or known[place + len(axes)]:
            before, after = (op.Gather(pads, np.int64(i)) for i in (place, place + len(axes)))
            size = op.Gather(op.Shape(x), np.int64(axis))
            x = op.Gather(x, op.Mod(op.Range(op.Neg(before), op.Add(size, after), 1), size), axis=axis)
    return x


def _integer_product(op: Builder, node: Any) -> Replacement:
    a, b = node.inputs
    if not a.dtype.is_integer() or None in (rank(a), rank(b)):
        return None
    if rank(b) == 1:
        return op.ReduceSum(op.Mul(a, b), [-1], keepdims=0)
    terms = op.Mul(op.Unsqueeze(a, [-1]), b if rank(a) == 1 else op.Unsqueeze(b, [-3]))
    return op.ReduceSum(terms, [-2], keepdims=0)


def _shift(op: Builder, node: Any) -> Replacement:
    """In 32 bits, of which the first is a sign."""
    x, amount = (op.cast(value, DType.INT32) for value in node.inputs)
    if (mask := constant(node.inputs[0])) is not None:  # OpenVINO would saturate one that is all ones
        x = op.constant(mask.astype(np.int32))
    if attribute(node, "direction") == "LEFT":
        powers = (1 << np.arange(33)).astype(np.int32)
        return op.cast(op.Mul(x, op.Gather(powers, op.Min(amount, 32))), node.inputs[0].dtype)
    power = op.Gather((1 << np.arange(31)).astype(np.int32), op.Min(amount, 30))
    shifted = op.Div(op.Sub(x, op.Mod(x, power)), power)
    sign = op.Neg(op.cast(op.Less(x, 0), DType.INT32))
    return op.cast(op.Where(op.Less(amount, 31), shifted, sign), node.inputs[0].dtype)


EXPANSIONS: dict[str, Rule] = {"BitShift": _shift, "MatMul": _integer_product, "Pad": _wrapping_pad}
