"""Questions about the values and nodes of a graph, and the constants that passes make."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

DType = ir.DataType
HALVES = (DType.FLOAT16, DType.BFLOAT16)
RANDOM_OPS = frozenset(
    {"Bernoulli", "Dropout", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# Larger tensors are never read, hashed or folded.
SMALL_SIZE = 4096


def literal(data: Any, dtype: ir.DataType | None = None) -> ir.Value:
    """A constant that belongs to no graph yet; `tidy` makes an initializer of it."""
    if isinstance(data, ir.TensorProtocol):
        tensor = data
    else:
        tensor = ir.Tensor(np.asarray(data, dtype=None if dtype is None else dtype.numpy()))
    value = ir.Value(
        type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()), const_value=tensor
    )
    value.meta["literal"] = True
    return value


def is_constant(value: ir.Value | None) -> bool:
    """An initializer that is also an input is only a default."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def is_weight(value: ir.Value) -> bool:
    """An initializer of the model's own, as opposed to a constant that its code spelled out."""
    return value.is_initializer() and not value.meta.get("literal")


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The content of a small constant. Floating-point weights stay opaque, and so keep their names."""
    if value is None or (tensor := value.const_value) is None or value.is_graph_input():
        return None
    if tensor.size > SMALL_SIZE or tensor.dtype == DType.STRING:
        return None
    if tensor.size and tensor.dtype.is_floating_point() and is_weight(value):
        return None
    return tensor.numpy()


def integers(value: ir.Value | None) -> list[int] | None:
    array = constant(value)
    return None if array is None else array.reshape(-1).tolist()


def rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def dims(value: ir.Value | None) -> list[int | str | None] | None:
    """Each size as a number, a name, or None where nothing is known."""
    if value is None or value.shape is None:
        return None
    return [size if isinstance(size, int) else size.value for size in value.shape]


def never_empty(sizes: Sequence[int | str | None] | None) -> bool:
    return sizes is not None and all(isinstance(size, int) and size for size in sizes)


def dtype_name(dtype: ir.DataType | None) -> str:
    """As torch spells it."""
    name = str(dtype).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def reduced_axes(node: ir.Node) -> list[int] | None:
    """The axes of a reduction in any opset: empty if it names none, None if they are not constant."""
    return list(attribute(node, "axes", ())) if operand(node, 1) is None else integers(node.inputs[1])


def attribute_key(node: ir.Node) -> tuple[Any, ...]:
    """A hashable form of the attributes. `repr` tells -0.0 from 0.0 and equates NaNs."""
    key = []
    for name, found in sorted(node.attributes.items()):
        content = found.value
        if found.type == ir.AttributeType.TENSOR:
            content = (content.dtype, content.shape, content.tobytes())
        key.append((name, repr(content)))
    return tuple(key)


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types and not node.domain else None


def is_check(node: ir.Node) -> bool:
    return bool(node.meta.get("check"))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for item in node.attributes.values():
        if item.type == ir.AttributeType.GRAPH:
            found.append(item.value)
        elif item.type == ir.AttributeType.GRAPHS:
            found.extend(item.value)
    return found


def walk(graph: ir.Graph) -> Iterator[ir.Node]:
    """Every node at any depth, each before the nodes of its subgraphs."""
    for node in graph:
        yield node
        yield from nested(node)


def nested(node: ir.Node) -> Iterator[ir.Node]:
    """The nodes of its subgraphs, at any depth."""
    for subgraph in subgraphs(node):
        yield from walk(subgraph)


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 18)


@functools.cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, "")
    except onnx.defs.SchemaError:
        return None


@functools.cache
def type_parameters(op_type: str, opset: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The schema's type variable, or fixed type, of each input and of each output."""
    schema = schema_of(op_type, opset)
    if schema is None:
        return (), ()
    return tuple(item.type_str for item in schema.inputs), tuple(item.type_str for item in schema.outputs)


def typed_slots(node: ir.Node, opset: int) -> tuple[list[str], list[str]]:
    """`type_parameters` with the last one repeated over variadic inputs and outputs."""
    inputs, outputs = type_parameters(node.op_type, opset)
    return (
        [inputs[min(i, len(inputs) - 1)] if inputs else "" for i in range(len(node.inputs))],
        [outputs[min(i, len(outputs) - 1)] if outputs else "" for i in range(len(node.outputs))],
    )
