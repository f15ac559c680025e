"""Checks the indices that OpenVINO does not: out of range, it reads zeros and writes to other memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, forward_output, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, attribute, dims, literal, opset_of, subgraphs, walk
from exportsafe.structure.deployment import CHECKS_PASS, FAILED_CHECK, Deployment
from exportsafe.targets.openvino.emitting import (
    REWRITE_OPSET,
    exempt,
    fit_to_opset,
    like,
    rebuilt,
)
from exportsafe.targets.precision import dependents

_INDEXING = frozenset({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
# What these give is a position or a size, whatever values they are given.
_POSITIONS = frozenset({"ArgMax", "ArgMin", "MaxPool", "NonZero", "Shape", "Size", "TopK"})


def check_indices(model: ir.Model) -> list[str]:
    """Covers the indices that come from integer inputs, and counted ones that look into a fixed table."""
    graph, deployment = model.graph, Deployment.from_metadata(model.metadata_props)
    if CHECKS_PASS in deployment.assumed:
        return []
    checker = _Checker(model, deployment.checks)
    if (failed := checker.visit(graph)) is None:
        return []
    earlier = next((value for value in graph.outputs if value.name == FAILED_CHECK), None)
    if earlier is None:
        earlier = ir.Value(name=FAILED_CHECK, type=ir.TensorType(DType.INT64), shape=ir.Shape([]))
        graph.outputs.append(earlier)
    else:
        failed = checker.first_of(graph, [earlier, failed])
    graph.append(forward_output(graph, earlier, failed))
    earlier.name = None
    model.metadata_props.update(deployment.to_metadata())
    return []


def _keeps_values(node: ir.Node) -> bool:
    return node.op_type not in _POSITIONS and node.outputs[0].dtype != DType.BOOL


def _number() -> ir.Value:
    return ir.Value(type=ir.TensorType(DType.INT64), shape=ir.Shape([]))


class _Checker:
    def __init__(self, model: ir.Model, messages: list[str]) -> None:
        graph, self._messages = model.graph, messages
        self._opset, self._inference = opset_of(model), Inference(REWRITE_OPSET)
        given = [value for value in graph.inputs if value.dtype is not None and value.dtype.is_integer()]
        counted = [node.outputs[0] for node in walk(graph) if node.op_type == "Range"]
        self._given = dependents(graph, given, _keeps_values)
        self._counted = dependents(graph, counted, _keeps_values)

    def visit(self, graph: ir.Graph) -> ir.Value | None:
        """Returns the number of the first check of this graph to fail, or 0; None if it has no check."""
        found = [self._inside(node) if subgraphs(node) else self._check(node) for node in list(graph)]
        numbers = [number for number in found if number is not None]
        return self.first_of(graph, numbers) if numbers else None

    def first_of(self, graph: ir.Graph, numbers: list[ir.Value]) -> ir.Value:
        op, first = Builder(ir.Node("", "Where", []), self._inference), numbers[0]
        for number in numbers[1:]:
            first = op.Where(op.Equal(first, 0), number, first)
        graph.extend(op.nodes)
        return first

    def _check(self, node: Any) -> ir.Value | None:
        if node.domain or node.op_type not in _INDEXING:
            return None
        (x, indices), op = node.inputs[:2], Builder(node, self._inference)
        is_fixed = x.shape is not None and x.shape.is_static()
        if indices not in self._given and not (indices in self._counted and is_fixed and x.is_initializer()):
            return None
        if node.op_type.endswith("ND"):
            start, depth = attribute(node, "batch_dims", 0), (dims(indices) or [None])[-1]
            if not isinstance(depth, int):
                return None
            sizes = op.Gather(op.Shape(x), list(range(start, start + depth)))
        else:
            sizes = op.Gather(op.Shape(x), np.int64(attribute(node, "axis", 0)))
        sizes = op.cast(sizes, indices.dtype)
        outside = op.Or(op.Less(indices, op.Neg(sizes)), op.LessOrEqual(sizes, indices))
        count = op.ReduceSum(op.cast(op.Reshape(outside, [-1]), DType.FLOAT), keepdims=0)
        exempt(op)
        source = node.metadata_props.get("exportsafe.source")
        self._messages.append("an index is out of range" + (f" ({source})" if source else ""))
        number = op.Mul(op.cast(op.Less(0, count), DType.INT64), len(self._messages))
        node.replace_input_with(1, op.Where(outside, 0, indices))
        node.graph.insert_before(node, op.nodes)
        fit_to_opset(op.nodes, self._opset)
        return number

    def _inside(self, node: Any) -> ir.Value | None:
        """Gives a branch or loop one more result, for the checks within it."""
        inner = subgraphs(node)
        numbers = [self.visit(graph) for graph in inner] if node.op_type in ("If", "Loop") else []
        if not any(numbers):
            return None
        inputs, place = list(node.inputs), len(node.outputs)
        if node.op_type == "Loop":
            place, so_far = len(inputs) - 2, _number()
            inputs.append(literal(np.int64(0)))
            inner[0].inputs.append(so_far)
            inner[0].outputs.insert(1 + place, self.first_of(inner[0], [so_far, *filter(None, numbers)]))
        else:
            for graph, number in zip(inner, numbers, strict=True):
                graph.append(ir.Node("", "Identity", [number or literal(np.int64(0))], outputs=[_number()]))
                graph.outputs.append(graph[-1].outputs[0])
        results, number = [like(value) for value in node.outputs], _number()
        for old, new in zip(node.outputs, results, strict=True):
            for group in (self._given, self._counted):
                if old in group:
                    group.add(new)
        replace(node, results, [rebuilt(node, inputs, [*results[:place], number, *results[place:]])])
        return number
