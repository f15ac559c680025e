"""What OpenVINO cannot compute, and what it computes only within a range."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.values import DType, is_constant, rank, subgraphs, walk
from exportsafe.targets.precision import computed_from
from exportsafe.targets.record import Refusal

_FOUND = "refusals"
_LONG = (DType.INT64, DType.UINT64)
_GROWING = frozenset({"Add", "BitShift", "CumSum", "MatMul", "Mul", "Pow", "ReduceProd", "ReduceSum"})
_ARITHMETIC = _GROWING | {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "Sub"}
# A constant that is too long is read as the nearest 32-bit integer, which these take just as well.
_COMPARING = frozenset(
    {"Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Loop", "Max", "Min", "Slice"}
)
_ENDLESS = 2**62  # from here on a constant stands for "more than any"
_IN_32_BITS = "OpenVINO computes int64 in 32 bits"


def survey(model: ir.Model) -> list[str]:
    """Looks at the graph before workarounds hide what it asks for. Returns the warnings."""
    graph = model.graph
    model.meta[_FOUND] = [
        Refusal(node, *fault)
        for node in walk(graph)
        if not node.domain and (fault := _long_integer(node) or _ranks(node))
    ]
    given = computed_from(graph, DType.INT64)
    growing = [node for node in walk(graph) if node.op_type in _GROWING and node.outputs[0].dtype in _LONG]
    places = [node.meta.get("location") for node in growing if node.outputs[0] in given]
    lines = ", ".join(dict.fromkeys(str(place) for place in places if place))
    return [f"{_IN_32_BITS}, so the integers at {lines} must stay below 2**31 in size"] if lines else []


def refusals(model: ir.Model) -> Iterator[Refusal]:
    yield from model.meta.pop(_FOUND, ())


def _long_integer(node: Any) -> tuple[str, str] | None:
    if node.op_type == "Pow" and node.inputs[0].dtype in _LONG and not is_constant(node.inputs[1]):
        return (
            f"{_IN_32_BITS}, which a power with a run-time exponent soon outgrows",
            "if the results fit, compute them in torch.int32; otherwise in floating point",
        )
    for value in node.inputs if node.op_type not in _COMPARING else ():
        if is_constant(value) and value.dtype in (*_LONG, DType.UINT32):
            content = value.const_value.numpy()
            if node.op_type == "BitShift":  # which reads its operand as signed
                content = content.view(f"i{content.itemsize}")
            beyond = content[(content > np.iinfo(np.int32).max) | (content < np.iinfo(np.int32).min)]
            if node.op_type not in _ARITHMETIC:
                beyond = beyond[abs(beyond.astype(np.float64)) < _ENDLESS]
            if beyond.size:
                return (
                    f"{_IN_32_BITS}, and this line needs the integer {beyond[0]}",
                    "keep its integers below 2**31, or compute them outside the model and pass the result in",
                )
    return None


def _ranks(node: Any) -> tuple[str, str] | None:
    pairs: Any = ()
    if node.op_type == "If":
        pairs = zip(*(branch.outputs for branch in subgraphs(node)), strict=True)
    elif node.op_type == "Loop":
        pairs = zip(node.inputs[2:], subgraphs(node)[0].outputs[1:], strict=False)
    if any(len({rank(one), rank(other)} - {None}) > 1 for one, other in pairs):
        return (
            "OpenVINO needs each tensor to have one rank, and here that depends on the input",
            "give the tensor the same rank on every path: for example, squeeze only an axis of fixed size 1",
        )
    if node.op_type == "GridSample" and rank(node.inputs[0]) not in (4, None):
        return "OpenVINO's GridSample takes only images", "use opset_version=18, where it is written out"
    return None
