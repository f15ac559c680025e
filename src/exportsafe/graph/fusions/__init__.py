"""Finds layers by their dataflow, and writes each in the form that runs fastest. Only rounding may differ."""

from __future__ import annotations

import onnx_ir as ir

from exportsafe.graph.editing import Rule, apply
from exportsafe.graph.fusions.batch_norm import into_product
from exportsafe.graph.inference import Inference
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import opset_of, walk


def fuse(model: ir.Model, keep_weights: bool = False) -> None:
    """Runs on an optimized graph, in opset 18 or later."""
    inference = Inference(opset_of(model))
    rules: dict[str, Rule] = {} if keep_weights else {"BatchNormalization": into_product}
    for node in list(walk(model.graph)):
        if node.op_type in rules and not node.domain and "own" not in node.meta:
            apply(rules[node.op_type], node, inference)
    tidy(model)
