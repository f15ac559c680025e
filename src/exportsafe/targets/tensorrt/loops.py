"""Gives each Loop a form that TensorRT builds."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, replace
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import DType, integers, is_used, literal, made_by, nested, rank, subgraphs, walk
from exportsafe.targets.tensorrt import sizes
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, builder_at, copy_node, rewrite

_MOST_ROUNDS = 2**31 - 1  # the parser counts in int32, and takes this for no limit
_MOST_UNROLLED_NODES = 4096


def settle_loop_sizes(model: ir.Model) -> list[str]:
    """A size can neither come out of a Loop nor change within it."""
    loops = [loop for loop in annotated_nodes(model, "Loop") if sizes.is_counted(loop)]
    for loop in loops:
        _compute_counters(loop)
    origins = sizes.Origins(model.graph)
    for loop in reversed(loops):
        varies = any(origins.of_size(node) == sizes.Origin.ROUND for node in nested(loop))
        if varies or any(sizes.resizing_nodes(loop)):
            rewrite(model, _unroll, loop)
    tidy(model)
    return []


def _compute_counters(loop: Any) -> None:
    """What grows by a constant in each round, such as the length of a list, follows from the limit."""
    body, op = subgraphs(loop)[0], builder_at(loop)
    for start, before, after, final in zip(
        loop.inputs[2:], body.inputs[2:], body.outputs[1:], loop.outputs, strict=False
    ):
        step = made_by(after, "Add")
        if step is None or before not in step.inputs or final.dtype != DType.INT64 or rank(start) != 0:
            continue
        (stride,) = [value for value in step.inputs if value is not before] or [None]
        if integers(stride) is not None and rank(stride) == 0 and not final.is_graph_output():
            rounds = op.Max(op.Reshape(loop.inputs[0], []), 0)
            final.replace_all_uses_with(op.Add(start, op.Mul(rounds, stride)))
    loop.graph.insert_before(loop, op.nodes)


def _unroll(op: Builder, loop: Any) -> Replacement:
    body, (rounds,) = subgraphs(loop)[0], integers(loop.inputs[0]) or [0]
    if not 0 < rounds * len(list(nested(loop))) <= _MOST_UNROLLED_NODES:
        return None
    state, collected = list(loop.inputs[2:]), []
    for number in range(rounds):
        copies = dict(zip(body.inputs, [literal(np.int64(number)), literal(np.True_), *state], strict=True))
        for node in body:
            copy_node(op, node, copies)
        results = [copies[output] for output in body.outputs[1:]]
        state = results[: len(state)]
        collected.append([op.Unsqueeze(result, [0]) for result in results[len(state) :]])
    return [*state, *(op.Concat(*rows, axis=0) for rows in zip(*collected, strict=True))]


def complete_loops(model: ir.Model) -> list[str]:
    """The parser gives a body its condition and its round only if the Loop has a condition and a limit."""
    for node in [node for node in walk(model.graph) if node.op_type == "Loop" and not node.domain]:
        if node.inputs[1] is None:
            node.replace_input_with(1, literal(np.True_))
        if (integers(node.inputs[0]) or [0])[0] >= _MOST_ROUNDS:
            node.replace_input_with(0, None)
        if node.inputs[0] is None and is_used(subgraphs(node)[0].inputs[0]):
            _carry_round(node)
    return []


def _carry_round(loop: Any) -> None:
    body, op = subgraphs(loop)[0], builder_at(loop)
    number = ir.Value(type=ir.TensorType(DType.INT64), shape=ir.Shape([]))
    body.inputs[0].replace_all_uses_with(number, replace_graph_outputs=True)
    body.inputs.insert(2, number)
    body.outputs.insert(1, op.Add(number, 1))
    body.extend(op.nodes)
    outer = builder_at(loop)
    operands = (*loop.inputs[:2], np.int64(0), *loop.inputs[2:])
    _, *results = outer.emit("Loop", *operands, outputs=len(loop.outputs) + 1, body=body)
    del loop.attributes["body"]  # or the body would be detached along with the old node
    replace(loop, results, outer.nodes)
