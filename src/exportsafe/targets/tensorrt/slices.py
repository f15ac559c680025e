"""Slices whose bounds are computed, and whose result still has a known size, become Gathers."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import attribute, dims, integers, made_by, operand, rank
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, rewrite
from exportsafe.targets.tensorrt.sizes import Origin, Origins


def gather_windows(model: ir.Model) -> list[str]:
    nodes, origins = annotated_nodes(model, "Concat", "Slice"), Origins(model.graph)
    for node in nodes:
        piece = node if node.op_type == "Slice" else made_by(node.inputs[0], "Slice")
        if piece is not None and origins.of_size(piece) > Origin.SIZES:
            rewrite(model, _window if piece is node else _rotation, node)
    tidy(model)
    return []


def _only_axis(piece: Any) -> int | None:
    """Of a Slice along one axis, in steps of 1."""
    axes, count = integers(operand(piece, 3)), rank(piece.inputs[0])
    is_dense = operand(piece, 4) is None or integers(piece.inputs[4]) == [1]
    return axes[0] % count if axes and len(axes) == 1 and count and is_dense else None


def _start_and_length(op: Builder, piece: Any, axis: int) -> tuple[ir.Value, ir.Value]:
    length = op.Gather(op.Shape(piece.inputs[0]), np.int64(axis))
    start = op.cast(op.Reshape(piece.inputs[1], []), length.dtype)
    return op.Clip(op.Where(op.Less(start, 0), op.Add(start, length), start), 0, length), length


def _window(op: Builder, piece: Any) -> Replacement:
    axis, sizes = _only_axis(piece), dims(piece.outputs[0])
    if axis is None or sizes is None or not isinstance(size := sizes[axis], int):
        return None
    start, length = _start_and_length(op, piece, axis)
    # A window that overhangs has failed a check, and the run goes on in order to report that.
    return op.Gather(piece.inputs[0], op.Min(op.Add(start, np.arange(size)), op.Sub(length, 1)), axis=axis)


def _rotation(op: Builder, join: Any) -> Replacement:
    """`cat([x[k:], x[:k]])`."""
    pieces: list[Any] = [made_by(value, "Slice") for value in join.inputs]
    if len(pieces) != 2 or None in pieces:
        return None
    (tail, head), x, axis = pieces, pieces[0].inputs[0], _only_axis(pieces[0])
    if axis is None or not axis == _only_axis(head) == attribute(join, "axis") % len(x.shape):
        return None
    is_whole = integers(head.inputs[1]) == [0] and integers(tail.inputs[2]) == [END]
    if not is_whole or head.inputs[0] is not x or head.inputs[2] is not tail.inputs[1]:
        return None
    start, length = _start_and_length(op, tail, axis)
    return op.Gather(x, op.Sub(op.Add(op.Range(0, length, 1), start), length), axis=axis)
