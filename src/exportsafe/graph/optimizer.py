"""Folding, simplification and merging of equal nodes, in one pass over the graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

import onnx_ir as ir

from exportsafe.graph.editing import apply, prepare, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.simplifications import RULES
from exportsafe.graph.tidying import content_key, tidy
from exportsafe.graph.values import (
    RANDOM_OPS,
    attribute,
    attribute_key,
    integers,
    is_check,
    is_constant,
    literal,
    opset_of,
    subgraphs,
)


def optimize(model: ir.Model) -> None:
    """Simplifies the model in place, with rewrites that change no result."""
    prepare(model)
    _Optimizer(opset_of(model)).run(model.graph, ChainMap())
    tidy(model)


class _Optimizer:
    def __init__(self, opset: int) -> None:
        self._inference = Inference(opset)
        self._constant_keys: dict[ir.Value, Hashable] = {}

    def run(self, graph: ir.Graph, computed: ChainMap[Hashable, ir.Node]) -> None:
        """`computed` holds the nodes that have run by now, here and in the enclosing graphs."""
        for node in graph:
            if node.op_type == "If" and not node.domain and _inline_taken_branch(node):
                continue
            self._inference.enter(node)
            inner = subgraphs(node)
            for subgraph in inner:
                self.run(subgraph, computed.new_child())
            self._inference.annotate(node)
            if node.domain or inner or node.meta.get("kept"):
                continue
            if _fold(node) or is_check(node) or self._simplify(node):
                continue
            if node.op_type not in RANDOM_OPS and node.op_type != "Identity":
                self._merge(node, computed)

    def _simplify(self, node: ir.Node) -> bool:
        rule = RULES.get(node.op_type)
        return rule is not None and apply(rule, node, self._inference) is not None

    def _merge(self, node: ir.Node, computed: ChainMap[Hashable, ir.Node]) -> None:
        present = tuple(output.name != "" for output in node.outputs)
        key = (node.op_type, attribute_key(node), present, *map(self._identify, node.inputs))
        earlier = computed.setdefault(key, node)
        if earlier is not node:
            replace(node, earlier.outputs)

    def _identify(self, value: ir.Value | None) -> Hashable:
        if value is None or not is_constant(value):
            return value
        if value not in self._constant_keys:
            self._constant_keys[value] = content_key(value)
        return self._constant_keys[value]


def _fold(node: ir.Node) -> bool:
    if len(node.outputs) != 1 or (tensor := node.outputs[0].const_value) is None:
        return False
    if node.op_type == "Identity" and node.outputs[0].is_graph_output():
        return False
    value = literal(tensor)
    if not node.outputs[0].is_graph_output():
        value.name = node.outputs[0].name
    replace(node, [value])
    return True


def _inline_taken_branch(node: ir.Node) -> bool:
    condition = integers(node.inputs[0])
    if condition is None or len(condition) != 1:
        return False
    branch: ir.Graph = attribute(node, "then_branch" if condition[0] else "else_branch")
    results, nodes = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    replace(node, results, nodes)
    return True
