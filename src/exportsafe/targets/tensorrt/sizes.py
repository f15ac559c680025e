"""Follows values through the graph, to find the sizes that TensorRT cannot know before it runs."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from exportsafe.graph.values import RANDOM_OPS, DType, constant, dims, made_by, operand, subgraphs
from exportsafe.structure import STATE_IN

_LONGEST_SHAPE_INPUT = 64
_READ_ONLY_SIZES = ("EyeLike", "Shape", "Size")
# The operands whose values decide a size.
_SIZE_OPERANDS = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), (1,)),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}


class Origin(enum.IntEnum):
    """What a value is computed from. Where several meet, the last one counts."""

    SIZES = 0  # constants, sizes, and the integer inputs that TensorRT reads on the host
    BRANCH = 1  # the result of an If
    ROUND = 2  # changes from one round of a loop to the next
    VALUES = 3


class Origins:
    def __init__(self, graph: ir.Graph) -> None:
        self._origins = {value: Origin.VALUES for value in graph.inputs if not _is_shape_input(value)}
        self._follow(graph)

    def of(self, *values: ir.Value | None) -> Origin:
        return max((self._origins.get(x, Origin.SIZES) for x in values if x), default=Origin.SIZES)

    def of_size(self, node: ir.Node) -> Origin:
        """What the sizes that this node sets are computed from."""
        return self.of(*(operand(node, index) for index in _SIZE_OPERANDS.get(node.op_type, ())))

    def _follow(self, graph: ir.Graph) -> None:
        for node in graph:
            origin = Origin.SIZES if node.op_type in _READ_ONLY_SIZES else self.of(*node.inputs)
            if node.op_type in RANDOM_OPS:
                origin = Origin.VALUES
            for inner in subgraphs(node):
                for value, start in zip(inner.inputs[::-1], node.inputs[::-1], strict=False):
                    is_round = node.op_type == "Loop" and value is inner.inputs[0]
                    self._origins[value] = Origin.ROUND if is_round else max(Origin.ROUND, self.of(start))
                self._follow(inner)
                least = Origin.BRANCH if node.op_type == "If" else Origin.ROUND
                origin = max(origin, least, self.of(*inner.outputs))
            self._origins.update(dict.fromkeys(node.outputs, origin))


def _is_shape_input(value: ir.Value) -> bool:
    """State is left out, as the caller could not give its range."""
    sizes: Any = dims(value)
    if value.dtype not in (DType.INT32, DType.INT64) or str(value.name).startswith(STATE_IN) or sizes is None:
        return False
    is_fixed = all(isinstance(size, int) for size in sizes)
    return len(sizes) <= 1 and is_fixed and math.prod(sizes) <= _LONGEST_SHAPE_INPUT


def is_counted(loop: Any) -> bool:
    """Whether the loop's limit alone decides how many rounds it runs."""
    body = subgraphs(loop)[0]
    go_on: Any = body.outputs[0]
    while copy := made_by(go_on, "Identity"):
        go_on = copy.inputs[0]
    starts = loop.inputs[1] is None or _is_true(loop.inputs[1])
    return loop.inputs[0] is not None and starts and (go_on is body.inputs[1] or _is_true(go_on))


def collects_until_it_stops(loop: Any, origins: Origins) -> bool:
    """Whether a loop stacks a result in each round, and values decide how many rounds there are.

    TensorRT builds this, but gives the stack the length of the limit.
    """
    collects = len(loop.outputs) > len(loop.inputs) - 2
    return collects and (not is_counted(loop) or origins.of(loop.inputs[0]) > Origin.SIZES)


def _is_true(value: ir.Value) -> bool:
    known = constant(value)
    return known is not None and bool(known.all())


def resizing_nodes(loop: Any) -> Iterator[ir.Node]:
    """The nodes that certainly change the shape of a tensor that the loop carries."""
    body = subgraphs(loop)[0]
    for start, before, after in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
        joins = [node for node in _last_steps(after) if node.op_type == "Concat" and before in node.inputs]
        if joins or surely_differ(start, after):
            yield joins[0] if joins else loop


def _last_steps(value: Any) -> Iterator[ir.Node]:
    """The nodes that may have made the value, on any path."""
    node = value.producer()
    if made_by(value, "Identity"):
        yield from _last_steps(node.inputs[0])
    elif made_by(value, "If"):
        for arm in subgraphs(node):
            yield from _last_steps(arm.outputs[value.index()])
    elif node is not None:
        yield node


def surely_differ(one: ir.Value, other: ir.Value) -> bool:
    ours, theirs = dims(one), dims(other)
    if ours is None or theirs is None:
        return False
    pairs = zip(ours, theirs, strict=False)
    return len(ours) != len(theirs) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
    )
