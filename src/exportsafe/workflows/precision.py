"""Tells from a file's nodes whether it computes with fewer bits than float32."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import onnx_ir as ir

from exportsafe.graph.values import DType, walk

_QUANTIZED = re.compile(r"Quantize|Dequantize|QLinear|Integer|NBits|Bnb4|^Q(Gemm|Attention|MoE)")
_HALVES = (DType.FLOAT16, DType.BFLOAT16)


@dataclass(frozen=True)
class Precision:
    """`calibrated` means that activations are quantized to ranges which the file fixes."""

    quantized: bool = False
    calibrated: bool = False
    half: bool = False

    @property
    def is_reduced(self) -> bool:
        return self.quantized or self.half


def precision_of(path: str | os.PathLike[str]) -> Precision:
    try:
        model = ir.load(path)
    except Exception:
        return Precision()  # ONNX Runtime also opens its own .ort format
    nodes = list(walk(model.graph))
    dtypes = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    dtypes |= {node.attributes["to"].value for node in nodes if node.op_type == "Cast"}
    return Precision(
        quantized=any(_QUANTIZED.search(node.op_type) for node in nodes),
        calibrated=any(map(_quantizes_to_a_fixed_range, nodes)),
        half=not dtypes.isdisjoint(_HALVES),
    )


def _quantizes_to_a_fixed_range(node: ir.Node) -> bool:
    if node.op_type != "QuantizeLinear":
        return False
    value, scale = (x is not None and x.is_initializer() for x in node.inputs[:2])
    return scale and not value
