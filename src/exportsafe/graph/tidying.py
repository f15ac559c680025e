"""Turns a rewritten graph back into a valid one: dead nodes, outputs, initializers and names."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import onnx
import onnx_ir as ir

from exportsafe.graph.editing import detach
from exportsafe.graph.inference import refine
from exportsafe.graph.values import (
    SMALL_SIZE,
    DType,
    dims,
    is_check,
    is_constant,
    is_used,
    is_weight,
    made_by,
    nested,
    opset_of,
    schema_of,
    subgraphs,
)
from exportsafe.structure.nodes import has_data


def tidy(model: ir.Model) -> None:
    _remove_dead_nodes(model.graph, opset_of(model))
    graphs = list(model.graphs())
    for graph in graphs:
        _own_outputs(graph)
    constants = _collect_constants(graphs)
    _name_uniquely(graphs, constants)
    for value in constants:
        model.graph.initializers[str(value.name)] = value
    domains = {"", *(node.domain for graph in graphs for node in graph)}
    if not model.functions:
        for domain in set(model.opset_imports) - domains:
            del model.opset_imports[domain]
    model.opset_imports.setdefault("", opset_of(model))


def content_key(value: ir.Value) -> Hashable:
    """Equal for constants that are certainly the same. Weights are compared by address, never read."""
    tensor: Any = value.const_value
    if not is_weight(value) and tensor.size <= SMALL_SIZE and tensor.dtype != DType.STRING:
        return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    raw: Any = tensor.raw if isinstance(tensor, ir.Tensor) else None
    if hasattr(raw, "data_ptr") and tensor.size and has_data(raw) and (address := raw.data_ptr()):
        return tensor.dtype, tensor.shape.numpy(), str(raw.device), address, raw.stride()
    return id(tensor)


def _remove_dead_nodes(graph: ir.Graph, opset: int) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)) and not any(map(is_check, (node, *nested(node)))):
            detach(node)
            graph.remove(node)
            continue
        if len(node.outputs) > 1 and not node.domain:
            _drop_unused_outputs(node, opset)
        for subgraph in subgraphs(node):
            _remove_dead_nodes(subgraph, opset)


def _drop_unused_outputs(node: ir.Node, opset: int) -> None:
    """Kernels skip the work for an optional output that is left off, such as MaxPool's indices."""
    schema = schema_of(node.op_type, opset)
    if schema is None or node.op_type == "BatchNormalization" or len(node.outputs) > len(schema.outputs):
        return
    count, optional = len(node.outputs), onnx.defs.OpSchema.FormalParameterOption.Optional
    while count > 1 and schema.outputs[count - 1].option == optional and not is_used(node.outputs[count - 1]):
        count -= 1
    node.resize_outputs(count)


def _own_outputs(graph: ir.Graph) -> None:
    """Gives each output a node of its own in this graph, with no Identity where none is needed."""
    seen: set[ir.Value] = set()
    for index, output in enumerate(tuple(graph.outputs)):
        producer = output.producer()
        if output in seen or producer is None or producer.graph is not graph:
            copy = ir.Value(type=output.type, shape=output.shape)
            graph.append(ir.Node("", "Identity", [output], outputs=[copy]))
            copy.name = output.name and f"{output.name}_out"
            graph.outputs[index] = copy
        elif made_by(output, "Identity") and not output.uses() and graph.outputs.count(output) == 1:
            source = producer.inputs[0]
            maker = source and source.producer()
            is_spare = not producer.meta.get("kept")
            if is_spare and source and maker and maker.graph is graph and not source.is_graph_output():
                refine(source, None, dims(output))
                source.name, source.type = output.name, output.type or source.type
                source.shape = output.shape if output.shape is not None else source.shape
                source.metadata_props.update(output.metadata_props)
                graph.outputs[index] = source
                graph.remove(producer, safe=True)
        seen.add(graph.outputs[index])


def _collect_constants(graphs: list[ir.Graph]) -> list[ir.Value]:
    """Takes every constant out of its graph, and returns one of each that is in use."""
    kept: dict[Hashable, ir.Value] = {}
    chosen: dict[ir.Value, ir.Value] = {}
    for graph in graphs:
        for node in graph:
            for index, value in enumerate(node.inputs):
                if value is None or value.producer() is not None or not is_constant(value):
                    continue
                if value not in chosen:
                    chosen[value] = kept.setdefault(content_key(value), value)
                if chosen[value] is not value:
                    node.replace_input_with(index, chosen[value])
    for graph in graphs:
        for name, value in tuple(graph.initializers.items()):
            if is_constant(value):
                del graph.initializers[name]
    return list(kept.values())


class _Names:
    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            self._next_suffix[wanted] += 1
            name = f"{wanted}_{self._next_suffix[wanted]}"
        self._next_suffix[name] = 0
        return name


def _name_uniquely(graphs: list[ir.Graph], constants: list[ir.Value]) -> None:
    """The model's inputs, outputs and weights choose first.

    A failure is found by its node's name, and onnx-ir's NameFixPass lets subgraphs repeat names.
    """
    main = graphs[0]
    values = [*main.inputs, *main.outputs, *main.initializers.values()]
    values += sorted(constants, key=lambda value: bool(value.meta.get("literal")))
    node_names = _Names()
    for graph in graphs:
        values.extend(graph.inputs)
        for node in graph:
            node.name = node_names.claim(node.name or node.op_type)
            values += node.outputs
    names = _Names()
    for value in dict.fromkeys(values):
        if value.name != "" or is_used(value):  # an empty name leaves an optional output off
            value.name = names.claim(value.name or ("const" if value.producer() is None else "val"))
