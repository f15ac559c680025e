"""OpenVINO has no sequences, or computes them wrongly, so each becomes three vectors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, detach, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, attribute, operand, opset_of, rank, subgraphs, walk
from exportsafe.targets.openvino.emitting import REWRITE_OPSET, fit_to_opset, like, rebuilt

_LOWERED = {"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceLength"}
_CARRIERS = {"Identity", "If", "Loop"}


class _Packed(NamedTuple):
    """Each vector starts with one spare element, so none is ever empty."""

    elements: ir.Value  # of all the items, flattened
    ends: ir.Value  # where each item ends in `elements`
    shapes: ir.Value  # the items' shapes, one after the other


def pack_sequences(model: ir.Model) -> list[str]:
    """Leaves the model as it is if any use of a sequence has no such form; that use is then refused."""
    users = [node for node in walk(model.graph) if any(map(_is_sequence, (*node.inputs, *node.outputs)))]
    at_boundary = any(map(_is_sequence, (*model.graph.inputs, *model.graph.outputs)))
    if users and not at_boundary and all(map(_can_pack, users)):
        _Packer(opset_of(model)).pack(model.graph)
    return []


def _is_sequence(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.SequenceType)


def _can_pack(node: ir.Node) -> bool:
    appends = node.op_type == "SequenceInsert" and operand(node, 2) is None
    return not node.domain and (appends or node.op_type in _LOWERED | _CARRIERS)


def _vectors(sequence: ir.Value) -> _Packed:
    dtypes: Any = (sequence.dtype, DType.INT64, DType.INT64)
    return _Packed(*(ir.Value(type=ir.TensorType(dtype), shape=ir.Shape([None])) for dtype in dtypes))


def _appended(op: Builder, packed: _Packed, item: ir.Value) -> _Packed:
    elements = op.Concat(
        packed.elements, op.Reshape(item, op.Unsqueeze(op.Size(item), [0]), allowzero=1), axis=0
    )
    shapes = packed.shapes if rank(item) == 0 else op.Concat(packed.shapes, op.Shape(item), axis=0)
    return _Packed(elements, op.Concat(packed.ends, op.Shape(elements), axis=0), shapes)


def _length(op: Builder, packed: _Packed) -> ir.Value:
    return op.Sub(op.Size(packed.ends), 1)


def _shape_at(op: Builder, packed: _Packed, index: ir.Value, item_rank: int) -> ir.Value:
    return op.Gather(packed.shapes, op.Add(op.Mul(index, item_rank), list(range(1, item_rank + 1))))


def _item(op: Builder, packed: _Packed, index: ir.Value, item_rank: int) -> ir.Value:
    start, end = (op.Gather(packed.ends, op.Add(index, [step])) for step in (0, 1))
    if not item_rank:
        return op.Gather(packed.elements, op.Squeeze(start, [0]))
    return op.Reshape(
        op.Slice(packed.elements, start, end), _shape_at(op, packed, index, item_rank), allowzero=1
    )


def _joined(op: Builder, packed: _Packed, item_rank: int, axis: int, new_axis: int) -> ir.Value:
    zero, length, elements = (
        op.constant(np.int64(0)),
        _length(op, packed),
        op.Slice(packed.elements, [1], [END]),
    )
    axis %= item_rank + new_axis
    if new_axis:
        if not item_rank:
            return elements
        shape = op.Concat(op.Unsqueeze(length, [0]), _shape_at(op, packed, zero, item_rank), axis=0)
        order = [*range(1, axis + 1), 0, *range(axis + 1, item_rank + 1)]
        return op.Transpose(op.Reshape(elements, shape, allowzero=1), perm=order)
    if axis == 0:
        rows = op.ReduceSum(op.Slice(packed.shapes, [1], [END], [0], [item_rank]), [0])
        shape = op.Concat(rows, op.Slice(_shape_at(op, packed, zero, item_rank), [1], [item_rank]), axis=0)
        return op.Reshape(elements, shape, allowzero=1)

    def step(body: Builder, joined: ir.Value, index: ir.Value) -> list[ir.Value]:
        joined.shape, index.shape = ir.Shape([None] * item_rank), ir.Shape([])
        longer, following = (
            body.Concat(joined, _item(body, packed, index, item_rank), axis=axis),
            body.Add(index, 1),
        )
        return [body.Less(following, length), longer, following]

    return op.repeat(step, op.Slice(_item(op, packed, zero, item_rank), [0], [0], [axis]), zero)[0]


class _Packer:
    def __init__(self, opset: int) -> None:
        self._opset, self._inference = opset, Inference(REWRITE_OPSET)
        self._packed: dict[ir.Value, _Packed] = {}
        self._ranks: dict[ir.Value, int | None] = {}  # of the items, once one has been seen

    def pack(self, graph: ir.Graph) -> None:
        for node in list(graph):
            is_user = any(map(_is_sequence, (*node.inputs, *node.outputs)))
            if is_user and subgraphs(node):
                self._carry(node)
            elif is_user:
                op = Builder(node, self._inference)
                result = self._lower(op, node)
                graph.insert_before(node, op.nodes)
                fit_to_opset(op.nodes, self._opset)
                if result is None:
                    detach(node)
                    graph.remove(node)
                else:
                    replace(node, [result])
            else:
                for inner in subgraphs(node):
                    self.pack(inner)

    def _lower(self, op: Builder, node: Any) -> ir.Value | None:
        """Returns the tensor that the node gives, or records its sequence."""
        source, output, kind = operand(node, 0), node.outputs[0], node.op_type
        if _is_sequence(source):
            packed, item_rank, items = (
                self._packed[node.inputs[0]],
                self._ranks[node.inputs[0]],
                node.inputs[1:2],
            )
        else:
            spare = op.constant(np.zeros(1, output.dtype.numpy()))
            packed, item_rank, items = _Packed(spare, op.constant([1]), op.constant([0])), None, node.inputs
        if _is_sequence(output):
            for item in items:
                packed, item_rank = _appended(op, packed, item), rank(item)
            self._packed[output], self._ranks[output] = packed, item_rank
            return None
        if kind == "SequenceLength":
            return _length(op, packed)
        new_axis = attribute(node, "new_axis", 0)
        if item_rank is None:
            item_rank = max((rank(output) or 0) - new_axis, 0)
        if kind == "ConcatFromSequence":
            return _joined(op, packed, item_rank, attribute(node, "axis"), new_axis)
        index = op.cast(node.inputs[1], DType.INT64)
        return _item(
            op, packed, op.Where(op.Less(index, 0), op.Add(index, _length(op, packed)), index), item_rank
        )

    def _spread(self, values: Any) -> list[Any]:
        return [
            part for value in values for part in (self._packed[value] if _is_sequence(value) else [value])
        ]

    def _carry(self, node: Any) -> None:
        """Gives a branch or loop three values in the place of each sequence."""
        is_loop = node.op_type == "Loop"
        for inner in subgraphs(node):
            for value, initial in zip(inner.inputs, node.inputs, strict=False):
                if _is_sequence(value):
                    self._packed[value], self._ranks[value] = _vectors(value), self._ranks[initial]
            self.pack(inner)
            for output, result in zip(node.outputs, inner.outputs[is_loop:], strict=True):
                if self._ranks.get(output) is None:
                    self._ranks[output] = self._ranks.get(result)
            op, inputs = Builder(node, self._inference), self._spread(inner.inputs)
            outputs = [
                value if value in inner.outputs else op.Identity(value)
                for value in self._spread(inner.outputs)
            ]
            inner.extend(op.nodes)
            for ports, values in ((inner.inputs, inputs), (inner.outputs, outputs)):
                ports.clear()
                ports.extend(values)
        self._packed |= {value: _vectors(value) for value in node.outputs if _is_sequence(value)}
        tensors = [None if _is_sequence(value) else like(value) for value in node.outputs]
        outputs = self._spread(new or old for new, old in zip(tensors, node.outputs, strict=True))
        replace(node, tensors, [rebuilt(node, self._spread(node.inputs), outputs)])
