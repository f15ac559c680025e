"""Branches, loops, random draws and empty constants, in the forms that OpenVINO gets right."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import (
    RANDOM_OPS,
    dims,
    integers,
    is_constant,
    literal,
    opset_of,
    rank,
    subgraphs,
    walk,
)
from exportsafe.targets.openvino.emitting import like, rebuilt

# To these, an empty operand after the first is the shape of a scalar, or one that is left out.
_TAKING_SHAPES = ("Expand", "Reduce", "Reshape", "Resize", "Squeeze", "Tile", "Unsqueeze")


def skip_idle_loops(model: ir.Model) -> list[str]:
    """Puts a loop into an If: it may ignore its first condition, and takes a negative count for no limit."""
    inference = Inference(opset_of(model))
    for node in [node for node in walk(model.graph) if node.op_type == "Loop" and not node.domain]:
        _enclose(Builder(node, inference), node)
    return []


def _enclose(op: Builder, node: Any) -> None:
    count, going, *initial = node.inputs
    conditions = [] if going is None or integers(going) == [True] else [going]
    if count is not None and (integers(count) or [0])[0] < 1:
        conditions.append(op.Less(0, count))
    if not conditions:
        return
    collected = subgraphs(node)[0].outputs[1 + len(initial) :]
    idle = Builder(node, op.inference)
    nothing = [[0, *(n if isinstance(n, int) else 0 for n in dims(item) or ())] for item in collected]
    empty = [literal(np.zeros(shape), item.dtype) for shape, item in zip(nothing, collected, strict=True)]
    unchanged = [idle.Identity(value) for value in (*initial, *empty)]
    loop = rebuilt(node, [count, literal(np.True_), *initial], [like(value) for value in node.outputs])
    results = op.emit(
        "If",
        op.And(*conditions) if len(conditions) > 1 else conditions[0],
        outputs=len(node.outputs),
        then_branch=ir.Graph([], loop.outputs, nodes=[loop], name="looping"),
        else_branch=ir.Graph([], unchanged, nodes=idle.nodes, name="idle"),
    )
    results = results if isinstance(results, list) else [results]
    for result in results:
        result.shape = None
    replace(node, results, op.nodes)


def secure_branch_results(model: ir.Model) -> list[str]:
    """When a later tensor grows, the plugin may free the results of an If. Those of a Loop are safe."""
    nodes = list(walk(model.graph))
    values = [*model.graph.inputs, *(value for node in nodes for value in node.outputs)]
    if not all(value.shape is not None and value.shape.is_static() for value in values):
        _pass_through_loops(model, {"If"})
    return []


def hide_draws(model: ir.Model) -> list[str]:
    """A random draw of a fixed shape may be made once, at load, for some of the nodes that read it."""
    _pass_through_loops(model, RANDOM_OPS - {"Dropout"})
    return []


def _pass_through_loops(model: ir.Model, op_types: Collection[str]) -> None:
    inference = Inference(opset_of(model))
    for node in list(walk(model.graph)):
        if node.op_type in op_types and not node.domain and (read := [x for x in node.outputs if x.uses()]):
            op, readers = Builder(node, inference), [tuple(value.uses()) for value in read]
            copies = op.repeat(_hand_on, *read)
            node.append(op.nodes)
            for value, copy, uses in zip(read, copies, readers, strict=True):
                copy.shape = value.shape
                for reader, index in uses:
                    reader.replace_input_with(index, copy)


def _hand_on(body: Builder, *values: ir.Value) -> list[ir.Value]:
    return [body.Identity(value) for value in (np.False_, *values)]


def declare_ranks(model: ir.Model) -> list[str]:
    """The plugin takes the rank of a carried tensor from the loop's body, where ONNX lets it be left out."""
    for node in walk(model.graph):
        if node.op_type == "Loop" and not node.domain:
            for value, initial in zip(subgraphs(node)[0].inputs[2:], node.inputs[2:], strict=True):
                if value.shape is None and (count := rank(initial)) is not None:
                    value.shape = ir.Shape([None] * count)
    return []


def compute_empty_constants(model: ir.Model) -> list[str]:
    """A constant without elements would be read as a scalar, so it is cut from one that has some."""
    inference = Inference(opset_of(model))
    for node in list(walk(model.graph)):
        is_data = not node.domain and node.op_type != "ConstantOfShape"
        for index, value in enumerate(node.inputs[: 1 if node.op_type.startswith(_TAKING_SHAPES) else None]):
            if is_data and value is not None and is_constant(value) and 0 in (sizes := dims(value) or []):
                op, axes = Builder(node, inference), [axis for axis, size in enumerate(sizes) if not size]
                filled = literal(np.zeros([size or 1 for size in sizes]), value.dtype)
                node.replace_input_with(index, op.Slice(filled, [0] * len(axes), [0] * len(axes), axes))
                node.prepend(op.nodes)
    return []
