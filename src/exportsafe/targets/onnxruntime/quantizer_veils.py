"""Keeps ONNX Runtime's quantizers off the products that are no layers, as in a resize or a Fourier transform.

The runtime removes both kinds of veil when it loads the file.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, apply
from exportsafe.graph.formulas import formula_of
from exportsafe.graph.inference import Inference
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import constant, is_constant, made_by, opset_of, walk


def veil_formulas(model: ir.Model) -> None:
    """Runs after the weights are folded."""
    rules, inference = {"MatMul": _behind_identity, "Conv": _inside_branch}, Inference(opset_of(model))
    nodes = [x for x in walk(model.graph) if x.op_type in rules and not x.domain and "own" not in x.meta]
    if sum(apply(rules[node.op_type], node, inference) is not None for node in nodes):
        tidy(model)


def _behind_identity(op: Builder, node: Any) -> Replacement:
    """A MatMul is taken only if its matrix is an initializer."""
    x, matrix = node.inputs
    formula = formula_of(matrix)
    if not is_constant(matrix) or not (formula.sources[0] if formula else matrix).meta.get("literal"):
        return None
    veiled = ir.Value(type=matrix.type, shape=matrix.shape)
    op.nodes.append(ir.Node("", "Identity", [matrix], outputs=[veiled]))
    return op.again(x, veiled)


def _inside_branch(op: Builder, node: Any) -> Replacement:
    """Any Conv is taken, but subgraphs are not entered. Equal taps lose nothing, and gain speed."""
    is_from_a_rule = node.meta.get("operator") == "Conv"  # a layer has the name of torch's operator there
    spread = made_by(node.inputs[1], "Expand")
    taps = constant(spread.inputs[0] if spread else node.inputs[1])
    if not is_from_a_rule or (taps is not None and len(np.unique(taps)) == 1):
        return None
    return op.branch(
        op.constant(np.True_), lambda op: op.again(*node.inputs), lambda op: [op.Identity(node.inputs[0])]
    )
