"""Takes a loop that multiplies by weights out of the branch that it is in.

ONNX Runtime packs a weight for its products only if they lie at most one subgraph deep. All that are packed
share one copy; for any that is not, the plain weight stays in memory too, and is slower.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, attribute, is_constant, is_weight, nested, opset_of, rank
from exportsafe.graph.weight_folding import is_foldable

_WORTH_HOISTING = 2**16  # elements of weights


def hoist_loops(model: ir.Model) -> list[str]:
    _hoist_within(model.graph, Inference(opset_of(model)))
    return []


def _hoist_within(graph: ir.Graph, inference: Inference) -> None:
    for node in [node for node in graph if node.op_type == "If" and not node.domain]:
        for name in "then_branch", "else_branch":
            branch = attribute(node, name)
            _hoist_within(branch, inference)
            for loop in [loop for loop in branch if _is_heavy_loop(loop)]:
                _lift_weights(node, branch)
                _hoist(Builder(node, inference), node, name, loop)


def _is_heavy_loop(node: ir.Node) -> bool:
    if node.op_type != "Loop" or node.domain:
        return False
    products = [inner for inner in attribute(node, "body") if inner.op_type in ("Gemm", "MatMul")]
    return sum(_weight_size(product.inputs[1]) for product in products) >= _WORTH_HOISTING


def _weight_size(value: Any) -> int:
    maker = value.producer()
    source = maker.inputs[0] if maker and maker.op_type == "Transpose" else value
    return source.const_value.size if is_constant(source) and is_weight(source) else 0


def _lift_weights(choice: Any, branch: ir.Graph) -> None:
    """What is made from weights alone must stay a constant, which the result of an If is not."""
    lifted: dict[Any, None] = {}
    for node in branch:
        are_fixed = all(is_constant(x) or (x and x.producer() in lifted) for x in node.inputs)
        if are_fixed and is_foldable(node):
            lifted[node] = None
    branch.remove(lifted)
    choice.graph.insert_before(choice, list(lifted))


def _hoist(op: Builder, choice: Any, name: str, loop: Any) -> None:
    """What precedes the loop gets an If of its own. On the other path, the loop runs no times."""
    branch = attribute(choice, name)
    nodes = list(branch)
    before, after = nodes[: nodes.index(loop)], nodes[nodes.index(loop) :]
    readers = {reader for node in after for reader in (node, *nested(node))}
    results = [value for node in before for value in node.outputs]
    live = [x for x in results if x.is_graph_output() or not readers.isdisjoint(x.consumers())]
    if not all(isinstance(x.type, ir.TensorType) and rank(x) is not None for x in live):
        return
    is_taken = choice.inputs[0] if name == "then_branch" else op.Not(choice.inputs[0])
    outputs = list(branch.outputs)
    branch.outputs.clear()
    branch.remove([*before, loop])
    passed = dict(zip(live, _only_if(op, is_taken, before, live), strict=True))
    for reader in readers:
        for index, value in enumerate(reader.inputs):
            reader.replace_input_with(index, passed.get(value, value))
    branch.outputs.extend(_copy_in(branch, passed.get(x, x)) for x in outputs)
    most = loop.inputs[0] or op.constant(END, DType.INT64)
    loop.replace_input_with(0, op.Mul(op.cast(op.Reshape(is_taken, []), DType.INT64), most))
    for value in loop.outputs:
        value.shape = _of_any_size(value)
    choice.graph.insert_before(choice, [*op.nodes, loop])


def _only_if(op: Builder, condition: ir.Value, nodes: list[ir.Node], results: list[Any]) -> list[ir.Value]:
    """Runs the nodes, or gives stand-ins for their results."""
    if not nodes:
        return []
    other = Builder(op.origin, op.inference)
    stand_ins = [other.Identity(np.zeros([1] * len(x.shape), x.dtype.numpy())) for x in results]
    arms = {
        "then_branch": ir.Graph([], results, nodes=nodes, name="then_branch"),
        "else_branch": ir.Graph([], stand_ins, nodes=other.nodes, name="else_branch"),
    }
    op.emit("If", condition, outputs=len(results), **arms)
    return list(op.nodes[-1].outputs)


def _copy_in(branch: ir.Graph, value: ir.Value) -> ir.Value:
    maker = value.producer()
    if maker is not None and maker.graph is branch:
        return value
    copy = ir.Value(type=value.type, shape=_of_any_size(value))
    branch.append(ir.Node("", "Identity", [value], outputs=[copy]))
    return copy


def _of_any_size(value: ir.Value) -> ir.Shape | None:
    return None if value.shape is None else ir.Shape([None] * len(value.shape))
