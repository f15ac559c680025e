"""Computes in float32 what the graph has in float64, for a runtime that would do that without saying so."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import forward_output, sweep
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, walk

_DTYPE_ATTRIBUTES = ("to", "dtype")
NARROWED = "narrowed from"  # in the `meta` of a value that was float64: its former content, or None


def narrow_float64(model: ir.Model, inference: Inference, title: str) -> list[str]:
    """The graph's own inputs and outputs keep their dtypes. Returns a note for each line that is affected."""
    graph = model.graph
    sweep(graph, inference, lambda node: None)
    nodes = list(walk(graph))
    places = [node.meta.get("location") for node in nodes if _computes_in_float64(node)]
    values = {value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    values.update(value for inner in model.graphs() for value in (*inner.inputs, *inner.outputs))
    for output in [value for value in graph.outputs if value.dtype == DType.DOUBLE]:
        widen = forward_output(graph, output, output)
        widen.op_type, widen.outputs[0].type, output.name = "Cast", ir.TensorType(DType.DOUBLE), None
        widen.attributes.add(ir.AttrInt64("to", DType.DOUBLE))
        graph.append(widen)
    for value in values:
        if value.dtype == DType.DOUBLE:
            (_cast_input if value in graph.inputs else _narrow_value)(value)
    for node in nodes:
        _narrow_attributes(node)
    lines = ", ".join(dict.fromkeys(str(place) for place in places if place))
    where = f" at {lines}" if lines else ""
    return [f"{title} has no float64, so the graph computes in float32{where}"] if places else []


def _computes_in_float64(node: ir.Node) -> bool:
    reads = any(value is not None and value.dtype == DType.DOUBLE for value in node.inputs)
    return reads and node.op_type not in ("Cast", "Identity", "Shape")


def _cast_input(value: ir.Value) -> None:
    assert value.graph is not None
    users = tuple(value.uses())
    cast = ir.node("Cast", [value], {"to": int(DType.FLOAT)})
    cast.outputs[0].type, cast.outputs[0].shape = ir.TensorType(DType.FLOAT), value.shape
    cast.outputs[0].meta[NARROWED] = None
    value.graph.insert_before(value.graph[0], cast)
    for user, index in users:
        user.replace_input_with(index, cast.outputs[0])


def _narrow_value(value: ir.Value) -> None:
    narrow, value.meta[NARROWED] = ir.TensorType(DType.FLOAT), value.const_value
    value.type = ir.SequenceType(narrow) if isinstance(value.type, ir.SequenceType) else narrow
    if value.const_value is not None:
        value.const_value = _narrowed(value.const_value)


def _narrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    with np.errstate(over="ignore"):
        return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _narrow_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in _DTYPE_ATTRIBUTES and attribute.value == DType.DOUBLE and not node.domain:
            node.attributes[name] = ir.AttrInt64(name, DType.FLOAT)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == DType.DOUBLE:
            node.attributes[name] = ir.AttrTensor(name, _narrowed(attribute.value))
