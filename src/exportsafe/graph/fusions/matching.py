"""Looking back from a value at how it was made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder
from exportsafe.graph.values import attribute, constant, dims, integers, made_by, never_empty, rank

HEADS_FIRST = [0, 2, 1, 3]


def sizes_of(value: ir.Value) -> list[Any]:
    """`dims` of a value whose rank is known."""
    return dims(value) or []


def number(value: ir.Value | None) -> float | None:
    array = constant(value)
    return None if array is None or array.size != 1 else float(array.reshape(()))


def either_way(value: ir.Value | None, op_type: str) -> Iterator[tuple[Any, Any]]:
    """The two operands of a commutative operator, in both orders."""
    if node := made_by(value, op_type):
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def is_private(value: ir.Value) -> bool:
    """Whether one node reads it, so that it is no longer computed once that node is replaced."""
    return len(value.consumers()) == 1 and not value.is_graph_output()


def is_last_axis(node: Any, default: int = 0) -> bool:
    return attribute(node, "axis", default) in (-1, (rank(node.inputs[0]) or 0) - 1)


def same_sizes(one: Any, other: Any) -> bool:
    return one is not None and None not in one and list(one) == list(other or ())


def fits_into(sizes: Any, whole: Any) -> bool:
    """Whether broadcasting the first with the second is known to give the second."""
    if sizes is None or whole is None or len(sizes) > len(whole):
        return False
    return all(n == 1 or (n is not None and n == m) for n, m in zip(sizes[::-1], whole[::-1], strict=False))


def transposed(value: ir.Value | None, order: list[int]) -> Any:
    node = made_by(value, "Transpose")
    return node.inputs[0] if node and list(attribute(node, "perm", ())) == order else None


def with_four_axes(op: Builder, x: ir.Value) -> Any:
    """As broadcasting would pad it."""
    missing = 4 - len(sizes_of(x))
    return op.Unsqueeze(x, list(range(missing))) if missing else x


def merge_heads(op: Builder, x: ir.Value) -> ir.Value:
    """From [batch, length, heads, width] to [batch, length, heads * width]."""
    batch, length, heads, width = sizes_of(x)
    merged = [batch, length, heads * width]
    split: Any = made_by(x, "Reshape")
    if split and same_sizes(dims(split.inputs[0]), merged):
        return split.inputs[0]
    return sized(op.Reshape(x, [0, 0, merged[2]]), merged)


def unrepeated(x: ir.Value) -> Any:
    """The [batch, groups, length, width] whose heads `x` holds several times each, side by side."""
    node: Any = made_by(x, "Expand", "Gather", "Reshape")
    spread: Any = node and node.op_type == "Reshape" and made_by(node.inputs[0], "Expand", "Tile")
    first: Any = made_by(spread.inputs[0], "Unsqueeze", "Reshape") if spread else node
    if first is None or rank(x) != 4 or rank(first.inputs[0]) != 4:
        return None
    shared, heads = first.inputs[0], sizes_of(x)[1]
    batch, groups, *rest = sizes_of(shared)
    if not never_empty([groups, heads]) or not same_sizes(dims(x), [batch, heads, *rest]):
        return None
    if spread:
        steps = (first, 1), (spread, heads // groups)
        is_right = all(same_sizes(dims(step.outputs[0]), [batch, groups, n, *rest]) for step, n in steps)
    elif node.op_type == "Gather":
        picks = sorted([*range(groups)] * (heads // groups))
        is_right = attribute(node, "axis", 0) in (1, -3) and integers(node.inputs[1]) == picks
    else:
        is_right = node.op_type == "Expand" and groups == 1
    return shared if is_right and heads > groups else None


def sized(value: ir.Value, sizes: Any) -> ir.Value:
    value.shape = ir.Shape(sizes)
    return value
