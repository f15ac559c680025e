"""Moves the Reshape that ties the run-time checks to an output to where it costs nothing.

ONNX Runtime copies a reshaped tensor only if the result is an output of the graph. On an operand of
the output's last node, the same Reshape shares memory, and the output still depends on every check.
"""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, dims, integers, made_by, nested

_WORTH_MOVING = 4096  # elements; a smaller copy costs less than a fusion that the move might prevent
_GUESSED_SIZE = 128
_VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")  # as outputs, these copy anyway
# A Reshape before these would cost a fusion, or a convolution's memory layout.
_KEEP_THEIR_OPERANDS = ("Conv", "LayerNormalization")
_RESHAPED = {DType.BOOL, DType.UINT8, DType.INT32, DType.INT64, DType.FLOAT16, DType.FLOAT, DType.DOUBLE}


def move_tie(graph: ir.Graph, inference: Inference) -> None:
    tie: Any = next((node for node in graph if node.meta.get("tie")), None)
    if tie is None or not tie.outputs[0].is_graph_output() or _elements(tie.inputs[0]) < _WORTH_MOVING:
        return
    result, total = tie.inputs[0], made_by(tie.inputs[1], "Sub")
    last = result.producer()
    if total is None or last is None or last.op_type in _VIEWS or result.is_graph_output():
        return
    sizes, zero = total.inputs
    reader = made_by(sizes, "Shape")
    is_fixed_shape = dims(result) is not None and integers(sizes) == dims(result)
    if not (reader.inputs[0] is result if reader else is_fixed_shape):
        return  # it has been merged with a Reshape of the model's
    users = {
        use.node for value in (*last.outputs, *(reader.outputs if reader else ())) for use in value.uses()
    }
    if users - {tie, reader, total}:
        return  # a check may read the result
    chain, varying = _fused_with(last), _varying(graph)
    first = chain[0]
    operands = [v for v in first.inputs if v in varying and isinstance(v.type, ir.TensorType)]
    chosen = min((v for v in operands if v.dtype in _RESHAPED), key=_elements, default=None)
    if chosen is None or first.op_type in _KEEP_THEIR_OPERANDS:
        return
    op = Builder(tie, inference)
    # The checks' side is added last, as ONNX Runtime starts from a node's latest input.
    tied = op.Reshape(chosen, op.Sub(op.Shape(chosen), op.Neg(zero)), allowzero=1)
    tied.shape = chosen.shape
    first.replace_input_with(first.inputs.index(chosen), tied)
    graph.remove(chain)
    graph.insert_before(tie, [*op.nodes, *chain])
    replace(tie, [result])


def _fused_with(last: ir.Node) -> list[ir.Node]:
    """The node, after the product that the runtime would run it with as a bias or an activation."""
    product: Any = next((n for v in last.inputs if (n := made_by(v, "Conv", "Gemm", "MatMul"))), None)
    is_private = product and len(product.outputs[0].uses()) == 1 and not product.outputs[0].is_graph_output()
    return [product, last] if is_private else [last]


def _elements(value: ir.Value) -> float:
    sizes = dims(value)
    return math.inf if sizes is None else math.prod(n if isinstance(n, int) else _GUESSED_SIZE for n in sizes)


def _varying(graph: ir.Graph) -> set[Any]:
    """What depends on an input. A tie on anything else would keep the runtime from folding it."""
    found: set[Any] = set(graph.inputs)
    for node in graph:
        if any(value in found for reader in (node, *nested(node)) for value in reader.inputs):
            found.update(node.outputs)
    return found
