"""Rewrites that change no result, and avoid slow paths in ONNX Runtime's CPU kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, constant, dims, integers, made_by, operand, rank

_INT64_MAX = 2**63 - 1
_BINARY = ("Add", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul", "Sub")
_ELEMENTWISE = {*_BINARY, "Abs", "Cast", "Clip", "Cos", "Exp", "Log", "Neg", "Pow", "Reciprocal", "Relu"}
_ELEMENTWISE |= {"Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh"}
_LOOK_BACK = 8
_LONGEST_TABLE = 1024


def _is_channel(value: ir.Value | None, depth: int = _LOOK_BACK) -> bool:
    """Whether it comes from a Split. Other columns are mostly statistics, whose fusions expect scalars."""
    node = made_by(value, "Split", *_ELEMENTWISE)
    if node is None or not depth:
        return False
    return node.op_type == "Split" or any(_is_channel(source, depth - 1) for source in node.inputs)


def _number_with_column(op: Builder, node: Any) -> Replacement:
    """A rank-0 operand is broadcast along the last axis only, which for a column is element by element."""
    if len(node.inputs) != 2:
        return None
    for side in (0, 1):
        number, column = node.inputs[side], node.inputs[1 - side]
        sizes = dims(column) or []
        if rank(number) == 0 and len(sizes) > 1 and sizes[-1] == 1 and _is_channel(column):
            ones, data = [1] * len(sizes), constant(number)
            wide = op.Reshape(number, ones) if data is None else op.constant(data.reshape(ones))
            return op.again(*((column, wide) if side else (wide, column)))
    return None


def _slice_of_selection(op: Builder, node: Any) -> Replacement:
    """`x[i, :, :n]` as one Slice, which copies only what is kept."""
    gather, axes = made_by(node.inputs[0], "Gather"), integers(operand(node, 3))
    if gather is None or axes is None or gather.graph is not node.graph or operand(node, 4) is None:
        return None
    index: Any = gather.inputs[1]
    x, selected = gather.inputs[0], node.inputs[0]
    count = rank(x)
    if len(selected.uses()) > 1 or selected.is_graph_output() or rank(index) != 0 or not count:
        return None
    axis, axes = attribute(gather, "axis", 0) % count, [a % (count - 1) for a in axes]
    if axis > min(axes) or any(v.dtype != DType.INT64 for v in (index, *node.inputs[1:])):
        return None
    if constant(index) is not None and all(constant(bound) is not None for bound in node.inputs[1:]):
        return None  # the runtime's attention fusions look for these

    def cut(whole: Any, start: Any, stop: Any, later_axes: list[int]) -> Any:
        firsts, given = (start, stop, [1]), (node.inputs[1], node.inputs[2], node.inputs[4])
        starts, ends, steps = (op.Concat(*pair, axis=0) for pair in zip(firsts, given, strict=True))
        return op.Slice(whole, starts, ends, [axis, *later_axes], steps)

    start = op.Reshape(index, [1])
    sizes: Any = dims(x)
    if axis < min(axes) and all(isinstance(n, int) and n for n in sizes) and sizes[axis] <= _LONGEST_TABLE:
        # With the next axis merged in, no Squeeze follows, which as an output would copy the result.
        length, rows = sizes[axis : axis + 2]
        start = op.Gather(np.arange(length, dtype=np.int64) * rows, start)
        merged = op.Reshape(x, [*sizes[:axis], length * rows, *sizes[axis + 2 :]])
        return cut(merged, start, op.Add(start, rows), axes)
    stop = op.Where(op.Equal(start, -1), np.array([_INT64_MAX]), op.Add(start, 1))
    # An index out of range leaves no element, and Squeeze fails as Gather would have.
    return op.Squeeze(cut(x, start, stop, [a + 1 for a in axes]), [axis])


SHORTCUTS: dict[str, Rule] = {**dict.fromkeys(_BINARY, _number_with_column), "Slice": _slice_of_selection}
