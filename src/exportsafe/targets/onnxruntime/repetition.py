"""`repeat_interleave` of single elements or short rows, which Expand copies at tens of nanoseconds each."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import DType, attribute, dims, integers, is_constant, made_by, never_empty

_FEW_ELEMENTS = 4096
_WIDE = 16  # elements of a row from which Expand is as fast as Tile
_FEW_COPIES = 16  # of an element; up to here, transposing beats filling each element's run
_MANY_ROWS = 32  # Resize builds a table for the axis on every run, which these pay for
_EXACT_PLACES = 2**22  # Resize finds places in float32
_ALLOWZERO_OPSET = 14
_FINAL_OPSET = 12  # a graph of opset 11 may be on its way to one that lacks Expand or this Resize


def _repetition(node: Any) -> tuple[int, Any] | None:
    """The axis and the count, or its name, where an Expand or a Tile only widens one inner axis of size 1."""
    before, after = dims(node.inputs[0]), dims(node.outputs[0])
    if before is None or after is None or len(before) != len(after):
        return None
    counts: Any = integers(node.inputs[1])
    if node.op_type == "Expand":
        counts = [1 if m == n and m is not None else n for m, n in zip(before, after, strict=True)]
    axes = [axis for axis, count in enumerate(counts or ()) if count != 1]
    if len(axes) != 1 or axes[0] == 0 or before[axes[0]] != 1:
        return None
    return axes[0], counts[axes[0]]


def _by_resize(op: Builder, x: ir.Value, axis: int, count: Any, opset: int) -> ir.Value | None:
    """One pass, where the others take two."""
    sizes: Any = dims(x)
    if x.dtype != DType.FLOAT or opset < _FINAL_OPSET:
        return None
    if not never_empty([*sizes, count]) or count > 2 * _FEW_COPIES:
        return None
    if math.prod(sizes[: axis - 1]) < _MANY_ROWS or max(sizes) * count > _EXACT_PLACES:
        return None
    rows, scales = op.Reshape(x, sizes[:axis]), np.array([*[1] * (axis - 1), count], np.float32)
    return op.Resize(rows, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _by_runs(op: Builder, x: Any, count: Any) -> ir.Value | None:
    """[elements, count], for a count that is a number or a vector of one. None if Expand is best."""
    few = _FEW_COPIES if x.dtype.itemsize <= 4 else _FEW_COPIES // 2

    def transposed(op: Builder) -> list[ir.Value]:
        shape = [count, 1] if isinstance(count, int) else op.Concat(count, [1], axis=0)
        return [op.Transpose(op.Expand(op.Reshape(x, [1, -1]), shape), perm=[1, 0])]

    def expanded(op: Builder) -> list[ir.Value]:
        return [op.Expand(op.Reshape(x, [-1, 1]), count)]

    if not isinstance(count, int):
        return op.branch(op.Greater(count, few), expanded, transposed)[0]
    if count <= few:
        return transposed(op)[0]
    if x.dtype in (DType.FLOAT, DType.DOUBLE):  # what Pad takes in every opset
        return op.Pad(op.Reshape(x, [-1, 1]), [0, 0, 0, count - 1], mode="edge")
    return None


def _by_tile(op: Builder, x: ir.Value, width: int, count: Any) -> ir.Value:
    repeats = [1, count] if isinstance(count, int) else op.Concat([1], count, axis=0)
    return op.Tile(op.Reshape(x, [-1, width]), repeats)


def repeated_elements(op: Builder, node: Any) -> Replacement:
    """For a Reshape whose operand is a repetition that nothing else reads."""
    repeated, shape = node.inputs
    opset = node.graph.opset_imports.get("", 0)
    spread: Any = (
        made_by(repeated, "Expand", "Tile") if opset >= _FINAL_OPSET else made_by(repeated, "Expand")
    )
    found = None if spread is None or spread.graph is not node.graph else _repetition(spread)
    if found is None or len(repeated.uses()) > 1 or repeated.is_graph_output():
        return None
    (axis, count), x = found, spread.inputs[0]
    fixed, options = integers(shape), {}
    if not attribute(node, "allowzero") and 0 in (fixed or [0]):  # a 0 copies a size of what is replaced
        if fixed is None or 0 in fixed[axis:] or opset < _ALLOWZERO_OPSET:
            return None
        parts = [[n] if n else op.Shape(x, start=i, end=i + 1) for i, n in enumerate(fixed)]
        shape, options = op.Concat(*parts, axis=0), {"allowzero": 1}
    sizes: Any = dims(x)
    if not never_empty(sizes[axis:]) or (width := math.prod(sizes[axis:])) >= _WIDE:
        return None
    is_small = never_empty([*sizes, count]) and math.prod(sizes) * count < _FEW_ELEMENTS
    if is_small or is_constant(x) or count == 0:
        return None
    if width == 1 and (resized := _by_resize(op, x, axis, count, opset)) is not None:
        return resized if dims(resized) == dims(node.outputs[0]) else op.again(resized, shape, **options)
    if not isinstance(count, int):
        count = op.Gather(spread.inputs[1], [axis - len(sizes)])
    copies = _by_runs(op, x, count) if width == 1 else _by_tile(op, x, width, count)
    return None if copies is None else op.again(copies, shape, **options)
