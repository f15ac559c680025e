"""Rotary position embeddings: each pair (a, b) becomes (a cos - b sin, b cos + a sin).

The pairs are the two halves of the last axis, or neighbours along it. Models either rotate the two parts and
join them, or add `x * cos` to `join(-b, a) * sin` with tables that hold each angle twice.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.fusions.matching import (
    HEADS_FIRST,
    either_way,
    fits_into,
    is_last_axis,
    merge_heads,
    same_sizes,
    sized,
    sizes_of,
    transposed,
    with_four_axes,
)
from exportsafe.graph.fusions.scope import Scope
from exportsafe.graph.values import (
    attribute,
    dims,
    integers,
    is_constant,
    made_by,
    never_empty,
    operand,
    rank,
)

_KEEP_THE_LAST_AXIS = ("Cast", "Cos", "Expand", "Reshape", "Sin", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class _Pairs:
    first: ir.Value
    second: ir.Value
    interleaved: bool


def as_one_node(scope: Scope, op: Builder, node: Any) -> Replacement:
    result = node.outputs[0]
    if rank(result) != 4 or (found := _by_parts(result) or _by_doubled_tables(result)) is None:
        return None
    x, tables, interleaved = found
    sizes: Any = dims(x)
    if not same_sizes(sizes, dims(result)) or not all(
        fits_into(sizes_of(t)[:-1], sizes[:-1]) for t in tables
    ):
        return None
    # The axis of the heads is one along which the angles stay the same.
    axis = next((i for i in (1, 2) if never_empty([sizes[i]]) and _are_flat_along(tables, i)), None)
    if axis is None:
        return None
    angles = [_table(scope, op, table, x, axis, interleaved) for table in tables]
    by_position = x if axis == 2 else transposed(x, HEADS_FIRST)
    if by_position is None or (axis == 1 and not scope.tuned_for_cpu):
        return op.RotaryEmbedding(x, *angles, interleaved=int(interleaved))
    options = {"interleaved": int(interleaved), "num_heads": sizes[axis]}
    rotated = op.RotaryEmbedding(merge_heads(op, by_position), *angles, **options)
    split = sized(op.Reshape(rotated, [0, 0, sizes[axis], sizes[3]]), dims(by_position))
    return split if axis == 2 else op.Transpose(split, perm=HEADS_FIRST)


def _are_flat_along(tables: Any, axis: int) -> bool:
    return all([1, 1, 1, *sizes_of(table)][axis - 4] == 1 for table in tables)


def _table(scope: Scope, op: Builder, table: Any, x: Any, heads_axis: int, interleaved: bool) -> ir.Value:
    """As the operator takes it: [batch, length, pairs], with no broadcasting."""
    sizes: Any = dims(x)
    wanted = [sizes[0], sizes[3 - heads_axis], sizes[3] // 2]
    table = op.Squeeze(with_four_axes(op, table), [heads_axis])
    if table.shape[-1] != wanted[2]:
        table = op.Slice(table, [0], [END if interleaved else wanted[2]], [2], [2 if interleaved else 1])
    if dims(table) == wanted:
        return table
    shape = op.Concat(scope.size(op, x, 0), scope.size(op, x, 3 - heads_axis), [1], axis=0)
    return sized(op.Expand(table, shape), wanted)


def _by_parts(result: ir.Value) -> Any:
    parts = _joined(result)
    difference: Any = parts and made_by(parts.first, "Sub")
    if not parts or not difference:
        return None
    terms = [
        {*either_way(one, "Mul"), *either_way(other, "Mul")} for one, other in either_way(parts.second, "Add")
    ]
    for a, cos in either_way(difference.inputs[0], "Mul") if terms else ():
        for b, sin in either_way(difference.inputs[1], "Mul"):
            x = _whole(_Pairs(a, b, parts.interleaved))
            if x and {(b, cos), (a, sin)} <= terms[0] and all(_width(t) == _width(a) for t in (cos, sin)):
                return x, (cos, sin), parts.interleaved
    return None


def _by_doubled_tables(result: ir.Value) -> Any:
    for straight, crossed in either_way(result, "Add"):
        for turned, sin in either_way(crossed, "Mul"):
            parts = _joined(turned)
            negation: Any = parts and made_by(parts.first, "Neg")
            if not parts or not negation:
                continue
            x = _whole(_Pairs(parts.second, negation.inputs[0], parts.interleaved))
            for cos in (factor for value, factor in either_way(straight, "Mul") if value is x):
                if all(_width(t) == _width(x) and _is_doubled(t, parts.interleaved) for t in (cos, sin)):
                    return x, (cos, sin), parts.interleaved
    return None


def _width(value: ir.Value) -> Any:
    return (dims(value) or [None])[-1]


def _joined(value: ir.Value) -> _Pairs | None:
    """`cat([a, b], -1)`, or `stack([a, b], -1).flatten(-2)`."""
    flatten: Any = made_by(value, "Reshape")
    join: Any = made_by(flatten.inputs[0] if flatten else value, "Concat")
    if join is None or len(join.inputs) != 2 or not is_last_axis(join):
        return None
    parts = [_with_new_last_axis(part) for part in join.inputs] if flatten else join.inputs
    sizes: Any = dims(parts[0])
    if not sizes or not same_sizes(sizes, dims(parts[1])) or not isinstance(sizes[-1], int):
        return None
    is_whole = same_sizes(dims(value), [*sizes[:-1], 2 * sizes[-1]])
    return _Pairs(parts[0], parts[1], bool(flatten)) if is_whole else None


def _with_new_last_axis(value: ir.Value) -> Any:
    node: Any = made_by(value, "Reshape", "Unsqueeze")
    return node.inputs[0] if node and same_sizes(dims(value), [*(dims(node.inputs[0]) or ()), 1]) else None


def _whole(pairs: _Pairs) -> Any:
    """The tensor that these are the two parts of."""
    (x, first), (other, second) = _columns(pairs.first), _columns(pairs.second)
    if x is None or x is not other or not _width(x) or _width(x) % 2:
        return None
    every, half = range(_width(x)), _width(x) // 2
    wanted = (every[::2], every[1::2]) if pairs.interleaved else (every[:half], every[half:])
    return x if (first, second) == wanted else None


def _columns(part: ir.Value) -> tuple[Any, range | None]:
    """What it is cut from along the last axis, and which places it holds."""
    if pick := made_by(part, "Gather", "Squeeze"):
        return _one_of_each_pair(pick)
    node: Any = made_by(part, "Slice", "Split")
    x = node and node.inputs[0]
    if not node or not isinstance(_width(x), int):
        return None, None
    if node.op_type == "Split":
        widths = [_width(output) for output in node.outputs[: node.outputs.index(part) + 1]]
        is_known = is_last_axis(node) and never_empty(widths)
        return (x, range(sum(widths[:-1]), sum(widths))) if is_known else (None, None)
    start, end, axes, step = (integers(operand(node, i)) for i in range(1, 5))
    step = [1] if operand(node, 4) is None else step
    if not (start and end and step) or step[0] < 1 or axes not in ([-1], [len(x.shape) - 1]):
        return None, None
    return x, range(_width(x))[start[0] : end[0] : step[0]]


def _one_of_each_pair(pick: Any) -> tuple[Any, range | None]:
    """`x.reshape(..., -1, 2)[..., 0]`."""
    if pick.op_type == "Gather":
        pairs, places = pick.inputs[0], integers(pick.inputs[1]) if is_last_axis(pick) else None
    else:
        pairs, places = _columns(pick.inputs[0])  # type: ignore[assignment]
    split: Any = made_by(pairs, "Reshape")
    sizes: Any = dims(split.inputs[0]) if split else None
    if not sizes or not isinstance(sizes[-1], int) or list(places or ()) not in ([0], [1]):
        return None, None
    half = [*sizes[:-1], sizes[-1] // 2]
    is_right = same_sizes(dims(pairs), [*half, 2]) and same_sizes(dims(pick.outputs[0]), half)
    return (split.inputs[0], range(min(places or [0]), sizes[-1], 2)) if is_right else (None, None)


def _is_doubled(table: Any, interleaved: bool) -> bool:
    """Whether it holds the same number for both members of each pair."""
    width, node = _width(table), table.producer()
    if is_constant(table):
        data = table.const_value.numpy()
        parts = (data[..., ::2], data[..., 1::2]) if interleaved else np.split(data, 2, -1)
        return np.array_equal(*parts)
    if node is None or node.domain:
        return False
    if (pairs := _joined(table)) is not None:
        return pairs.first is pairs.second and pairs.interleaved == interleaved
    if interleaved and _repeats_each_twice(table):
        return True
    if node.op_type == "Mul":
        varying = [x for x in node.inputs if rank(x) != 0 and _width(x) != 1]
        return all(_width(x) == width and _is_doubled(x, interleaved) for x in varying)
    source = operand(node, 0)
    return (
        source is not None
        and _width(source) == width
        and _takes_whole_rows(node)
        and _is_doubled(source, interleaved)
    )


def _repeats_each_twice(table: ir.Value) -> bool:
    flatten: Any = made_by(table, "Reshape")
    spread: Any = flatten and made_by(flatten.inputs[0], "Expand", "Tile")
    return bool(spread) and _width(spread.inputs[0]) == 1 and _width(spread.outputs[0]) == 2


def _takes_whole_rows(node: Any) -> bool:
    last = (-1, len(node.inputs[0].shape) - 1)
    if node.op_type == "Slice":
        return operand(node, 3) is not None and not set(integers(node.inputs[3]) or last) & set(last)
    if node.op_type == "Gather":
        return not is_last_axis(node)
    if node.op_type == "GatherND":
        return not attribute(node, "batch_dims", 0) and _width(node.inputs[1]) in range(last[1] + 1)
    if node.op_type == "Transpose":
        return attribute(node, "perm", [None])[-1] == last[1]
    return node.op_type in _KEEP_THE_LAST_AXIS
