"""Rewrites that change no result, and leave the CUDA provider nothing to copy between host and device.

The provider computes on the host what follows from Shape and Size alone. It reads the operands that set a
result's size, such as Reshape's shape and Range's bounds, on the host, and puts that result on the device.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, is_check, made_by, rank
from exportsafe.targets.onnxruntime.cuda_placement import follows_from_sizes

_ARITHMETIC = ("Add", "Div", "Max", "Min", "Mod", "Mul", "Sub")
_ELEMENTWISE = (*_ARITHMETIC, "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Where")


def _token_on_host(op: Builder, node: Any) -> Replacement:
    """A check's result is on the device, and what reads it is on the host. Its shape is there already."""
    if not is_check(node) or all(use.node.op_type == "Shape" for use in node.outputs[0].uses()):
        return None
    if node.inputs[0].dtype != DType.INT64:
        return None  # the form that is made to outlast the stock optimizer
    (checked,) = op.again(*node.inputs)
    checked.shape = ir.Shape([None])  # the runtime would fold a known shape, and the check with it
    return op.Sub(op.Shape(checked), 1)


def _is_count(value: ir.Value, graph: ir.Graph) -> bool:
    """A size, or a flag about sizes, of this graph's own: a number that Range can count up from."""
    source: Any = value.producer()
    if source is None or source.graph is not graph or rank(value) != 0 or not follows_from_sizes(value):
        return False
    if source.op_type == "Cast":
        return source.inputs[0].dtype == DType.BOOL
    picks_a_size = source.op_type in ("Gather", "Squeeze") and made_by(source.inputs[0], "Shape") is not None
    return picks_a_size or source.op_type == "Size"


def _is_on_device(value: Any) -> bool:
    """Numbers and integer inputs may be on their way to a size, which is better left to the host."""
    is_integer_input = value.is_graph_input() and not value.dtype.is_floating_point()
    return bool(rank(value)) and not is_integer_input and not follows_from_sizes(value)


def _count_on_device(op: Builder, node: Any) -> Replacement:
    """A Range of one element hands its start to a kernel as an argument."""

    def moved(count: ir.Value) -> ir.Value:
        source: Any = count.producer()
        start = op.cast(source.inputs[0], DType.INT64) if source.op_type == "Cast" else count
        return op.cast(op.Squeeze(op.Range(start, op.Add(start, 1), np.int64(1)), [0]), count.dtype)

    counts = [value for value in node.inputs if _is_count(value, node.graph)]
    if not counts or not any(value.dtype and _is_on_device(value) for value in node.inputs):
        return None
    return op.again(*(moved(value) if value in counts else value for value in node.inputs))


FAST_PATHS: dict[str, Rule] = {**dict.fromkeys(_ELEMENTWISE, _count_on_device), "Reshape": _token_on_host}
