"""What the passes on the whole model share."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Rule, apply, sweep
from exportsafe.graph.inference import Inference
from exportsafe.graph.opsets import convert
from exportsafe.graph.values import opset_of, subgraphs, walk

_REWRITE_OPSET = 18
_COPIED = "copied"


def annotated_nodes(model: ir.Model, *op_types: str) -> list[Any]:
    """The standard nodes of these types, or all, each before the nodes of its subgraphs."""
    sweep(model.graph, Inference(opset_of(model)), lambda node: None)
    nodes = [node for node in walk(model.graph) if not node.domain]
    return [node for node in nodes if node.op_type in op_types or not op_types]


def builder_at(node: ir.Node) -> Builder:
    """For the few nodes that are spelled alike in every opset, and so need no conversion."""
    return Builder(node, Inference(_REWRITE_OPSET))


def rewrite(model: ir.Model, rule: Rule, node: ir.Node) -> bool:
    """Applies a rule that is written in opset 18. What it copies is in the model's opset already."""
    added = apply(rule, node, Inference(_REWRITE_OPSET))
    for new in added or ():
        if not new.meta.pop(_COPIED, False) and not subgraphs(new) and new.op_type != node.op_type:
            convert(new, _REWRITE_OPSET, opset_of(model))
    return added is not None


def copy_node(op: Builder, node: Any, copies: dict[Any, Any]) -> None:
    """Adds the node again, on the copies of its operands. Named sizes are dropped, as they may differ."""
    attributes = dict(node.attributes)
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.GRAPH:
            attributes[name] = ir.AttrGraph(name, _copy_graph(op, attribute.value, copies))
    inputs, outputs = [copies.get(x, x) for x in node.inputs], [_blank(x) for x in node.outputs]
    copy = ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=node.name)
    copy.metadata_props.update(node.metadata_props)
    copy.meta.update({**node.meta, _COPIED: True})
    copies.update(zip(node.outputs, outputs, strict=True))
    op.nodes.append(copy)


def _copy_graph(op: Builder, graph: ir.Graph, copies: dict[Any, Any]) -> ir.Graph:
    inner = Builder(op.origin, op.inference)
    copies.update({value: _blank(value) for value in graph.inputs})
    for node in graph:
        copy_node(inner, node, copies)
    inputs, outputs = ([copies[x] for x in values] for values in (graph.inputs, graph.outputs))
    return ir.Graph(inputs, outputs, nodes=inner.nodes, name=graph.name)


def _blank(value: ir.Value) -> ir.Value:
    sizes = None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]
    return ir.Value(type=value.type, shape=None if sizes is None else ir.Shape(sizes))
