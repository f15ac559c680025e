"""Rewrites that change no result, and avoid slow paths in ONNX Runtime's CPU kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, constant, dims, integers, made_by, operand, rank
from exportsafe.targets.onnxruntime.repetition import repeated_elements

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
    stop = op.Where(op.Equal(start, -1), np.array([END]), op.Add(start, 1))
    # An index out of range leaves no element, and Squeeze fails as Gather would have.
    return op.Squeeze(cut(x, start, stop, [a + 1 for a in axes]), [axis])


def _stacking_axis(value: ir.Value, depth: int = _LOOK_BACK) -> int | None:
    """The axis that the value is given, directly or after more elementwise steps of the same rank."""
    for user, _ in value.uses() if depth else ():
        axes = integers(operand(user, 1)) if made_by(user.outputs[0], "Unsqueeze") else None
        if axes is not None and len(axes) == 1:
            return axes[0] % ((rank(value) or 0) + 1)
    steps = [use.node.outputs[0] for use in value.uses() if made_by(use.node.outputs[0], *_ELEMENTWISE)]
    follows = depth and steps and rank(steps[0]) == rank(value)
    return _stacking_axis(steps[0], depth - 1) if follows else None


def _dropped_axis(value: ir.Value | None) -> int | None:
    """The axis that a Squeeze, or a Gather at a fixed place, took away to make the value."""
    node, count = made_by(value, "Squeeze", "Gather"), rank(value)
    numbers = None if node is None else integers(operand(node, 1))
    if node is None or count is None or numbers is None or rank(node.inputs[0]) != count + 1:
        return None
    return (numbers[0] if node.op_type == "Squeeze" else attribute(node, "axis", 0)) % (count + 1)


def _restorable_axis(value: ir.Value) -> int | None:
    """A Squeeze of a size that may not be 1 has to stay: its failure can stand for an index out of range."""
    squeeze, axis = made_by(value, "Squeeze"), _dropped_axis(value)
    return axis if axis is None or squeeze is None or (dims(squeeze.inputs[0]) or [])[axis] == 1 else None


def _step_of_scan(op: Builder, node: Any) -> Replacement:
    """In `out[:, t] = f(state, x[:, t])` the axis stays, where each step would drop and restore it."""
    count = rank(node.outputs[0])
    dropped = [_restorable_axis(value) if value and rank(value) == count else None for value in node.inputs]
    axis = next((axis for axis in dropped if axis is not None), None)
    if not count or axis is None or _stacking_axis(node.outputs[0]) != axis:
        return None
    operands = []
    for value, own in zip(node.inputs, dropped, strict=True):
        own_rank = 0 if value is None else rank(value)
        if own == axis:
            source = value.producer()
            whole, place = source.inputs[0], integers(source.inputs[1])
            operands.append(whole if source.op_type == "Squeeze" else op.Gather(whole, place, axis=axis))
        elif own_rank is not None and own_rank <= count - axis:
            operands.append(value)  # it broadcasts behind the axis
        else:
            return None
    return op.Squeeze(*op.again(*operands), [axis])


def _restored_axis(op: Builder, node: Any) -> Replacement:
    x, axes = node.inputs[0], integers(operand(node, 1))
    squeeze, axis = made_by(x, "Squeeze"), _restorable_axis(x)
    if squeeze is None or axis is None or axes not in ([axis], [axis - (rank(x) or 0) - 1]):
        return None
    return squeeze.inputs[0]


def _binary(op: Builder, node: Any) -> Replacement:
    return _step_of_scan(op, node) or _number_with_column(op, node)


FAST_PATHS: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _step_of_scan),
    **dict.fromkeys(_BINARY, _binary),
    "Reshape": repeated_elements,
    "Slice": _slice_of_selection,
    "Unsqueeze": _restored_axis,
}
