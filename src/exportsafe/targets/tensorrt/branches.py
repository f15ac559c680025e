"""Gives each If a form that TensorRT builds."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import DType, dims, integers, subgraphs
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, builder_at, copy_node, rewrite

# Arithmetic on sizes that cannot fail, so it may run whichever way the branch goes.
_HARMLESS = frozenset(
    [
        "Abs",
        "Add",
        "And",
        "Cast",
        "Ceil",
        "Concat",
        "Equal",
        "Floor",
        "Greater",
        "GreaterOrEqual",
        "Identity",
        "Less",
        "LessOrEqual",
        "Max",
        "Min",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "Shape",
        "Size",
        "Squeeze",
        "Sub",
        "Unsqueeze",
        "Where",
    ]
)


def choose_sizes_without_branches(model: ir.Model) -> list[str]:
    """A size cannot come out of an If, but it can out of a Where."""
    for node in reversed(annotated_nodes(model, "If")):
        for output in node.outputs:
            if output.dtype in (DType.INT32, DType.INT64) and not output.is_graph_output():
                _hoist(node, output)
    tidy(model)
    return []


def _hoist(branch: Any, output: Any) -> None:
    arms = [branch.attributes[name].value for name in ("then_branch", "else_branch")]
    results = [arm.outputs[output.index()] for arm in arms]
    steps = [_steps_to(result, arm) for result, arm in zip(results, arms, strict=True)]
    if dims(results[0]) != dims(results[1]) or not all(map(_is_harmless, (*steps[0], *steps[1]))):
        return
    op, copies = builder_at(branch), dict[Any, Any]()
    for step in (*steps[0], *steps[1]):
        copy_node(op, step, copies)
    flag = op.Reshape(branch.inputs[0], []) if dims(branch.inputs[0]) else branch.inputs[0]
    output.replace_all_uses_with(op.Where(flag, *(copies[result] for result in results)))
    branch.graph.insert_before(branch, op.nodes)


def _steps_to(result: ir.Value, arm: ir.Graph) -> list[ir.Node]:
    needed, steps = {result}, []
    for node in reversed(arm):
        if needed.intersection(node.outputs):
            steps.append(node)
            needed.update(value for value in node.inputs if value)
    return steps[::-1]


def _is_harmless(node: Any) -> bool:
    if node.op_type in ("Div", "Mod"):
        is_total = min(integers(node.inputs[1]) or [0]) > 0
    else:
        is_total = node.op_type in _HARMLESS
    operands = () if node.op_type in ("Shape", "Size") else filter(None, node.inputs)
    return is_total and not node.domain and all(map(_is_fixed_vector, (*operands, *node.outputs)))


def _is_fixed_vector(value: ir.Value) -> bool:
    return value.shape is not None and value.shape.is_static() and len(value.shape) <= 1


def settle_branches(model: ir.Model) -> list[str]:
    branches = annotated_nodes(model, "If")
    inner = [node for branch in branches for arm in subgraphs(branch) for node in arm if node.op_type == "If"]
    for node in branches:
        _show_fixed_sizes(node)
    for node in reversed(inner):
        if not all(x.shape is not None and x.shape.is_static() for x in node.outputs):
            rewrite(model, _in_one_round, node)
    return []


def _show_fixed_sizes(branch: Any) -> None:
    """Where only the condition implies a size, as in `if n == 10`, TensorRT would take it for unknown."""
    for arm in subgraphs(branch):
        op = builder_at(branch)
        for index, output in enumerate(branch.outputs):
            pairs = zip(dims(output) or (), dims(arm.outputs[index]) or (), strict=False)
            for axis, (size, known) in enumerate(pairs):
                if isinstance(size, int) and not isinstance(known, int):
                    arm.outputs[index] = op.Gather(arm.outputs[index], np.arange(size), axis=axis)
        arm.extend(op.nodes)


def _in_one_round(op: Builder, branch: Any) -> Replacement:
    """The builder fails on an If of dynamic shape directly within another, and not with a Loop between."""
    if not all(isinstance(output.type, ir.TensorType) for output in branch.outputs):
        return None
    body, copies = Builder(branch, op.inference), dict[Any, Any]()
    inputs = [ir.Value(type=ir.TensorType(dtype), shape=ir.Shape([])) for dtype in (DType.INT64, DType.BOOL)]
    copy_node(body, branch, copies)
    outputs = [body.Identity(inputs[1]), *(copies[output] for output in branch.outputs)]
    graph = ir.Graph(inputs, outputs, nodes=body.nodes, name="body")
    op.emit("Loop", np.int64(1), np.True_, outputs=len(branch.outputs), body=graph)
    return [op.Squeeze(stack, [0]) for stack in op.nodes[-1].outputs]
