"""Gives each Loop the operands that TensorRT's parser expects of it."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, integers, is_used, literal, opset_of, subgraphs, walk

_MOST_ROUNDS = 2**31 - 1  # the parser counts in int32, and takes this for no limit


def complete_loops(model: ir.Model) -> list[str]:
    """The parser gives a body its condition and its round only if the Loop has a condition and a limit."""
    for node in [node for node in walk(model.graph) if node.op_type == "Loop" and not node.domain]:
        if node.inputs[1] is None:
            node.replace_input_with(1, literal(np.True_))
        if (integers(node.inputs[0]) or [0])[0] >= _MOST_ROUNDS:
            node.replace_input_with(0, None)
        if node.inputs[0] is None and is_used(subgraphs(node)[0].inputs[0]):
            _carry_round(node, Inference(opset_of(model)))
    return []


def _carry_round(loop: Any, inference: Inference) -> None:
    body, op = subgraphs(loop)[0], Builder(loop, inference)
    number = ir.Value(type=ir.TensorType(DType.INT64), shape=ir.Shape([]))
    body.inputs[0].replace_all_uses_with(number, replace_graph_outputs=True)
    body.inputs.insert(2, number)
    body.outputs.insert(1, op.Add(number, 1))
    body.extend(op.nodes)
    outer = Builder(loop, inference)
    operands = (*loop.inputs[:2], np.int64(0), *loop.inputs[2:])
    _, *results = outer.emit("Loop", *operands, outputs=len(loop.outputs) + 1, body=body)
    del loop.attributes["body"]  # or the body would be detached along with the old node
    replace(loop, results, outer.nodes)
