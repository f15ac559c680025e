"""Which nodes the CUDA provider runs without a trip to the host."""

from __future__ import annotations

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.values import HALVES, RANDOM_OPS, DType, constant, subgraphs
from exportsafe.targets.onnxruntime.half_precision import runs_if_widened

_MEASURING = ("Shape", "Size")
# From sizes, these make tensors on the device.
_FILLING = frozenset({*RANDOM_OPS, "ConstantOfShape", "Expand", "Range", "Tile"})
# cuDNN reduces no integers, so these kernels go through floats, which round the wide ones.
_ROUNDING = frozenset({"ReduceMax", "ReduceMin", "ReduceSum"})


def runs_on_device(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    """The CPU must have the kernel too, half precision aside: the provider hands it nodes at will."""
    if not kernels.runs(node, bound, opset, "cuda"):
        return False
    if node.op_type in _ROUNDING and bound.get("T") in (DType.INT32, DType.INT64):
        return False
    return runs_if_widened(node, bound, opset)


def runs_anywhere(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    return kernels.runs(node, bound, opset) or runs_on_device(node, bound, opset)


def needs_no_copy(node: ir.Node, bound: kernels.Binding, opset: int) -> bool:
    """The provider keeps arithmetic on sizes on the host on purpose, so that needs no CUDA kernel."""
    if runs_on_device(node, bound, opset):
        return True
    is_half = any(dtype in HALVES for dtype in bound.values())
    return not is_half and kernels.runs(node, bound, opset) and follows_from_sizes(node.outputs[0])


def follows_from_sizes(value: ir.Value) -> bool:
    """Whether it is computed from sizes and small constants alone, and so on the host."""
    pending, seen = [value], {value}
    while pending:
        if constant(current := pending.pop()) is not None:
            continue
        source = current.producer()
        if source is None or source.op_type in _FILLING or subgraphs(source):
            return False
        operands = () if source.op_type in _MEASURING else source.inputs
        unseen = {operand for operand in operands if operand is not None} - seen
        seen |= unseen
        pending += unseen
    return True
