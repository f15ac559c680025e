"""What the rewrites for OpenVINO share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.opsets import convert
from exportsafe.graph.values import nested

REWRITE_OPSET = 18
MOVERS = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice"}
    | {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)


def as_written(rule: Rule) -> Rule:
    """For a rule that allows for the faults of the nodes that it emits, so that they need no repair."""

    def marking(op: Builder, node: Any) -> Replacement:
        start, results = len(op.nodes), rule(op, node)
        exempt(op, start)
        return results

    return marking


def exempt(op: Builder, start: int = -1) -> None:
    """Keeps workarounds off the builder's nodes from this one on."""
    for node in op.nodes[start:]:
        node.meta["repaired"] = True


def fit_to_opset(nodes: Iterable[ir.Node], opset: int) -> None:
    """For nodes that a pass on the whole model has put into a graph."""
    for node in nodes:
        for each in (*nested(node), node):
            convert(each, REWRITE_OPSET, opset)


def reaches(
    value: ir.Value, is_goal: Callable[[ir.Node], bool], through: Collection[str], depth: int
) -> bool:
    """Whether such a node reads the value, directly or through a few of these operators."""
    return depth > 0 and any(
        is_goal(node) or (node.op_type in through and reaches(node.outputs[0], is_goal, through, depth - 1))
        for node, _ in value.uses()
    )


def rebuilt(node: ir.Node, inputs: Iterable[ir.Value | None], outputs: list[ir.Value]) -> ir.Node:
    """A branch or loop with the same subgraphs and other operands. It is in no graph yet."""
    new = ir.Node("", node.op_type, inputs, node.attributes.values(), outputs=outputs, name=node.name)
    new.meta.update(node.meta)
    new.metadata_props.update(node.metadata_props)
    node.attributes.clear()
    return new


def like(value: ir.Value) -> ir.Value:
    return ir.Value(type=value.type, shape=value.shape)
