"""Rewriting a graph in one forward sweep: each node may be replaced by new ones, which are swept in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from exportsafe.graph.inference import Inference, refine
from exportsafe.graph.values import DType, dims, literal, nested, subgraphs, walk

Replacement = ir.Value | Sequence[ir.Value | None] | None
END = 2**63 - 1  # of a Slice, whatever the length
_CALL = "exportsafe.call"  # inlining hands on a call's metadata, but not its `meta`
_INHERITED = ("location", "own")  # the line that a node comes from, and whether the user asked for it


class Builder:
    """Makes the nodes that stand in for one node: `op.Add(x, 1)`, `op.Cast(x, to=...)`.

    A Python number takes the dtype of the last value among the operands; a list is int64.
    """

    def __init__(self, origin: ir.Node, inference: Inference) -> None:
        self.origin, self.inference = origin, inference
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return functools.partial(self.emit, op_type)

    def emit(self, op_type: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        values = [item for item in operands if isinstance(item, ir.Value)]
        inputs = [_as_value(item, values[-1].dtype if values else None) for item in operands]
        given = {name: int(v) if isinstance(v, DType) else v for name, v in attributes.items()}
        node = ir.Node("", op_type, inputs, ir.convenience.convert_attributes(given), num_outputs=outputs)
        node.metadata_props.update(self.origin.metadata_props)
        node.meta.update({key: self.origin.meta[key] for key in _INHERITED if key in self.origin.meta})
        self.inference.annotate(node)
        self.nodes.append(node)
        return node.outputs[0] if outputs == 1 else list(node.outputs)

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> Any:
        return _as_value(data, dtype)

    def cast(self, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        return value if dtype in (None, value.dtype) else self.Cast(value, to=dtype)

    def repeat(self, step: Callable[..., list[ir.Value]], *initial: ir.Value) -> list[ir.Value]:
        """A loop that runs at least once. `step(op, *state)` gives whether to go on, then the new state."""
        body = Builder(self.origin, self.inference)
        counters = [ir.Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (DType.INT64, DType.BOOL)]
        state = [ir.Value(type=value.type) for value in initial]
        results = step(body, *state)
        graph = ir.Graph(counters + state, results, nodes=body.nodes, name="body")
        final = self.emit("Loop", None, np.True_, *initial, outputs=len(initial), body=graph)
        return final if isinstance(final, list) else [final]

    def branch(self, condition: ir.Value, *arms: Callable[[Builder], list[ir.Value]]) -> list[ir.Value]:
        """An If. Each of the two arms makes its results, which must be new values."""
        graphs = {}
        for name, arm in zip(("then_branch", "else_branch"), arms, strict=True):
            inner = Builder(self.origin, self.inference)
            graphs[name] = ir.Graph([], arm(inner), nodes=inner.nodes, name=name)
        results = self.emit("If", condition, outputs=len(graphs[name].outputs), **graphs)
        return results if isinstance(results, list) else [results]

    def again(self, *operands: Any, **changes: Any) -> list[ir.Value]:
        """The original operator on other operands. An attribute given as None is left out."""
        return self.like(self.origin, *operands, **changes)

    def like(self, node: ir.Node, *operands: Any, **changes: Any) -> list[ir.Value]:
        """`again` for any node, whose name and source line the new one keeps."""
        count = len(node.outputs)
        merged = {k: v for k, v in {**node.attributes, **changes}.items() if v is not None}
        results = self.emit(node.op_type, *operands, outputs=count, **merged)
        self.nodes[-1].name = node.name
        self.nodes[-1].meta.update(node.meta)
        self.nodes[-1].metadata_props.update(node.metadata_props)
        return [results] if count == 1 else results


Rule = Callable[[Builder, Any], Replacement]


def _as_value(item: Any, dtype: ir.DataType | None) -> ir.Value | None:
    if item is None or isinstance(item, ir.Value):
        return item
    if isinstance(item, np.ndarray | np.generic):
        return literal(np.asarray(item))
    return literal(item, DType.INT64 if isinstance(item, list | tuple) else dtype)


def apply(rule: Rule, node: ir.Node, inference: Inference) -> list[ir.Node] | None:
    """Puts the rule's result in the node's place and returns the new nodes, or None if it declines."""
    op = Builder(node, inference)
    results = rule(op, node)
    if results is None:
        for unused in op.nodes:
            detach(unused)
        return None
    replace(node, [results] if isinstance(results, ir.Value) else results, op.nodes)
    return op.nodes


def replace(node: ir.Node, results: Sequence[ir.Value | None], new_nodes: Sequence[ir.Node] = ()) -> None:
    graph, added = node.graph, list(new_nodes)
    assert graph is not None
    for old, new in zip(node.outputs, results, strict=False):
        if new is None:
            continue
        refine(new, old.type if new.type is None else None, None)
        if new.producer() in added and new.name is None:
            refine(new, None, dims(old))
            new.name = old.name
        for user, index in tuple(old.uses()):
            user.replace_input_with(index, new)
        if old.is_graph_output():
            added.append(forward_output(graph, old, new))
            added[-1].metadata_props.update(node.metadata_props)
    if added:
        graph.insert_after(node, added)
    detach(node)
    graph.remove(node)


def forward_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> ir.Node:
    """An Identity of `new` that takes over the output `old`, name and all."""
    output = ir.Value(name=old.name, type=old.type or new.type, shape=old.shape)
    output.metadata_props.update(old.metadata_props)
    refine(output, None, dims(new))
    node = ir.Node("", "Identity", [new], outputs=[output])
    for index, value in enumerate(graph.outputs):
        if value is old:
            graph.outputs[index] = output
    return node


def detach(node: ir.Node) -> None:
    """Makes the node and its subgraphs stop counting as users of any value."""
    for user in (node, *nested(node)):
        for index in range(len(user.inputs)):
            user.replace_input_with(index, None)


def sweep(graph: ir.Graph, inference: Inference, visit: Callable[[ir.Node], object]) -> None:
    """Annotates, then visits, each standard node; subgraphs come before the node that holds them."""
    for node in graph:
        inference.enter(node)
        for subgraph in subgraphs(node):
            sweep(subgraph, inference, visit)
        inference.annotate(node)
        if not node.domain:
            visit(node)


def prepare(model: ir.Model) -> None:
    """Inlines local functions and types the initializers."""
    if model.functions:
        calls = [node for node in walk(model.graph) if node.op_identifier() in model.functions]
        for index, call in enumerate(calls):
            call.metadata_props[_CALL] = str(index)
        InlinePass()(model)
        model.functions.clear()
        for node in walk(model.graph):
            if (index_text := node.metadata_props.pop(_CALL, None)) is not None:
                node.meta.update(calls[int(index_text)].meta)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if (tensor := value.const_value) is not None and not value.is_graph_input():
                value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
