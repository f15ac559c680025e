"""Fills in the types, sizes and contents of a node's outputs from those of its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from exportsafe.graph import folding
from exportsafe.graph.values import (
    DType,
    attribute,
    attribute_key,
    constant,
    dims,
    integers,
    operand,
    rank,
    schema_of,
    subgraphs,
    typed_slots,
)

Sizes = list[int | str | None]
_Inferred = list[tuple[ir.TypeProtocol | None, Sizes | None]]
_LONGEST_SHAPE = 64
_PREDICATES = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"})


def entries(value: ir.Value | None) -> Sizes | None:
    """What is known of each element of a short int64 vector, such as a shape."""
    if value is None or value.dtype != DType.INT64 or not isinstance(value.type, ir.TensorType):
        return None
    sizes = dims(value)
    if sizes is None or len(sizes) > 1:
        return None
    length = sizes[0] if sizes else 1
    if not isinstance(length, int) or length > _LONGEST_SHAPE:
        return None
    known: Any = integers(value)
    return known if known is not None else value.meta.get("entries") or [None] * length


def refine(value: ir.Value, kind: ir.TypeProtocol | None, sizes: Sizes | None) -> None:
    """Adds to what is known of a value."""
    if kind is not None and type(kind) is not type(value.type):
        value.type = kind
    if not isinstance(value.type, ir.TensorType):
        value.shape = None  # the elements of a sequence need not share a shape
        return
    known = dims(value)
    if sizes is None or known == sizes:
        return
    if known is None:
        value.shape = ir.Shape(sizes)
    elif len(known) == len(sizes):
        value.shape = ir.Shape(
            new if old is None or (isinstance(new, int) and not isinstance(old, int)) else old
            for old, new in zip(known, sizes, strict=True)
        )


class Inference:
    """ONNX's own inference, node by node. Repeated layers ask the same questions, so answers are kept."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._answers: dict[Any, _Inferred] = {}

    def enter(self, node: ir.Node) -> None:
        """Types the inputs of a loop's body. Their sizes may change between iterations."""
        if node.op_type == "Loop":
            body = subgraphs(node)[0]
            kinds = [ir.TensorType(DType.INT64), ir.TensorType(DType.BOOL)]
            for inner, kind in zip(
                body.inputs, kinds + [v.type if v else None for v in node.inputs[2:]], strict=False
            ):
                refine(inner, kind, None)
        elif node.op_type == "Scan":
            for inner, outer in zip(subgraphs(node)[0].inputs, node.inputs, strict=False):
                refine(inner, outer.type if outer else None, None)

    def annotate(self, node: ir.Node) -> None:
        """Call on a node whose inputs and subgraphs are annotated."""
        if node.domain or not node.outputs or any(item.is_ref() for item in node.attributes.values()):
            return
        if node.op_type in ("If", "Loop", "Scan"):
            self._join(node)
            return
        first = node.outputs[0]
        tensor = folding.evaluate(node, self.opset)
        if tensor is not None:
            first.const_value = tensor
            first.type, first.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            return
        if not all(_is_settled(output) for output in node.outputs):
            for output, (kind, sizes) in zip(node.outputs, self._ask(node), strict=False):
                refine(output, kind, sizes)
            if any(output.type is None for output in node.outputs):
                self._types_from_schema(node)
            refine(first, None, _sizes_from_entries(node))
        if first.dtype == DType.INT64 and rank(first) in (0, 1) and (known := _entries_of(node)):
            first.meta["entries"] = known
            if all(isinstance(entry, int) for entry in known):
                content = np.array(known if rank(first) else known[0], np.int64)
                first.const_value, first.shape = ir.Tensor(content), ir.Shape(content.shape)

    def _join(self, node: ir.Node) -> None:
        graphs = subgraphs(node)
        if node.op_type != "If":
            results = graphs[0].outputs[1:] if node.op_type == "Loop" else graphs[0].outputs[:]
            for output, result in zip(node.outputs, results, strict=False):
                refine(output, result.type, None)
            return
        for output, one, other in zip(node.outputs, graphs[0].outputs, graphs[1].outputs, strict=False):
            ours, theirs, sizes = dims(one), dims(other), None
            if ours is not None and theirs is not None and len(ours) == len(theirs):
                sizes = [a if a == b else None for a, b in zip(ours, theirs, strict=True)]
            refine(output, one.type or other.type, sizes)

    def _ask(self, node: ir.Node) -> _Inferred:
        schema = schema_of(node.op_type, self.opset)
        if schema is None or subgraphs(node) or any(v is not None and v.type is None for v in node.inputs):
            return []
        key = (node.op_type, attribute_key(node), len(node.outputs), *map(_signature, node.inputs))
        if key not in self._answers:
            self._answers[key] = self._ask_onnx(node, schema)
        return self._answers[key]

    def _ask_onnx(self, node: ir.Node, schema: onnx.defs.OpSchema) -> _Inferred:
        names = ["" if value is None else f"in{i}" for i, value in enumerate(node.inputs)]
        proto = onnx.helper.make_node(node.op_type, names, [f"out{i}" for i in range(len(node.outputs))])
        proto.attribute.extend(ir.serde.serialize_attribute(item) for item in node.attributes.values())
        types, data = {}, {}
        for name, value in zip(names, node.inputs, strict=True):
            if value is not None:
                types[name] = type_proto(value)
                if (array := _short_constant(value)) is not None:
                    data[name] = ir.serde.serialize_tensor(ir.Tensor(array))
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, types, data, opset_imports=[onnx.helper.make_opsetid("", self.opset)]
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            return []  # a dtype that is not legal yet, or a fault in a branch that may never run
        return [_read_type(found.get(name)) for name in proto.output]

    def _types_from_schema(self, node: ir.Node) -> None:
        inputs, outputs = typed_slots(node, self.opset)
        bound = {slot: v.type for slot, v in zip(inputs, node.inputs, strict=True) if v and v.type}
        for slot, output in zip(outputs, node.outputs, strict=True):
            if output.type is not None:
                continue
            if node.op_type == "Cast":
                output.type = ir.TensorType(DType(attribute(node, "to")))
            elif "dtype" in node.attributes and node.op_type != "SequenceEmpty":
                output.type = ir.TensorType(DType(attribute(node, "dtype")))
            elif node.op_type == "ConstantOfShape" and "value" in node.attributes:
                output.type = ir.TensorType(attribute(node, "value").dtype)
            elif node.op_type == "SplitToSequence" and "T" in bound:
                output.type = ir.SequenceType(bound["T"])
            elif node.op_type in ("SequenceAt", "ConcatFromSequence") and "S" in bound:
                output.type = ir.TensorType(bound["S"].dtype or DType.UNDEFINED)
            elif node.op_type in _PREDICATES:
                output.type = ir.TensorType(DType.BOOL)
            elif slot == "tensor(int64)" or node.op_type in ("Shape", "Size"):
                output.type = ir.TensorType(DType.INT64)
            elif slot in bound:
                output.type = bound[slot]


def type_proto(value: ir.Value) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    if value.type is not None:
        ir.serde.serialize_type_into(proto, value.type)
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _is_settled(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.shape is not None and value.shape.is_static()


def _short_constant(value: ir.Value) -> Any:
    tensor = value.const_value
    return constant(value) if tensor is not None and tensor.size <= _LONGEST_SHAPE else None


def _signature(value: ir.Value | None) -> Any:
    if value is None:
        return None
    array, sizes = _short_constant(value), dims(value)
    shape = None if sizes is None else tuple(sizes)
    return type(value.type), value.dtype, shape, None if array is None else array.tobytes()


def _read_type(proto: onnx.TypeProto | None) -> tuple[ir.TypeProtocol | None, Sizes | None]:
    if proto is None or proto.WhichOneof("value") is None:
        return None, None
    shape = ir.serde.deserialize_type_proto_for_shape(proto)
    sizes = None if shape is None else [size if isinstance(size, int) else size.value for size in shape]
    if sizes is not None and any(isinstance(size, int) and size < 0 for size in sizes):
        sizes = [None] * len(sizes)
    return ir.serde.deserialize_type_proto_for_type(proto), sizes


def _entries_of(node: ir.Node) -> Sizes | None:
    """Follows sizes through the operators that take shapes apart and put them together."""
    source = operand(node, 0)
    if node.op_type == "Shape":
        sizes = dims(source)
        return None if sizes is None else sizes[attribute(node, "start", 0) : attribute(node, "end")]
    if node.op_type == "Size":
        shape = source.shape if source else None
        return [folding.product(shape.numpy())] if shape is not None and shape.is_static() else None
    known = entries(source)
    if known is None:
        return None
    if node.op_type in ("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"):
        shaped_by_constants = all(constant(value) is not None for value in node.inputs[1:] if value)
        return known if shaped_by_constants else None
    if node.op_type == "Abs":
        return [abs(entry) if isinstance(entry, int) else entry for entry in known]
    if node.op_type == "Concat":
        parts = [entries(value) for value in node.inputs]
        return None if None in parts else [entry for part in parts for entry in part or ()]
    if node.op_type == "Gather" and (picks := integers(node.inputs[1])) is not None:
        return [known[i] for i in picks] if all(-len(known) <= i < len(known) for i in picks) else None
    if node.op_type == "Slice" and (operand(node, 4) is None or integers(node.inputs[4]) == [1]):
        start, end = integers(node.inputs[1]), integers(node.inputs[2])
        return known[start[0] : end[0]] if start and end else None
    return None


def _sizes_from_entries(node: ir.Node) -> Sizes | None:
    if node.op_type == "ConstantOfShape":
        return entries(node.inputs[0])
    if node.op_type not in ("Reshape", "Expand") or (target := entries(node.inputs[1])) is None:
        return None
    if node.op_type == "Reshape":
        if attribute(node, "allowzero", 0):
            return [None if size == -1 else size for size in target]
        return [size if isinstance(size, int) and size > 0 else None for size in target]
    source = dims(node.inputs[0])
    if source is None:
        return None
    padding = len(target) - len(source)
    pairs = zip([1] * padding + source, [1] * -padding + target, strict=True)
    return [_broadcast(have, want) for have, want in pairs]


def _broadcast(one: int | str | None, other: int | str | None) -> int | str | None:
    if one == 1 or (isinstance(other, int) and other != 1):
        return other
    return one if other in (1, one) or isinstance(one, int) else None
