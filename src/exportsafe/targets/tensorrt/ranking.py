"""Keeps a `topk` within TensorRT's greatest k, however long the axis is."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import DType, attribute, integers, made_by
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, rewrite


def select_without_sorting(model: ir.Model) -> list[str]:
    for node in annotated_nodes(model, "GatherElements"):
        rewrite(model, _select, node)
    tidy(model)
    return []


def _source(node: Any, index: int, op_type: str) -> Any:
    return node and made_by(node.inputs[index], op_type)


def _select(op: Builder, pick: Any) -> Replacement:
    """Without float64, NaN is ranked by sorting the whole axis and then sorting its NaN flags.

    The same order comes from two selections of k: one among infinities and NaN, one among the rest.
    """
    by_value, by_flag = _source(pick, 0, "TopK"), _source(pick, 1, "TopK")
    cleaned, flags = _source(by_value, 0, "Where"), _source(by_flag, 0, "GatherElements")
    test = _source(cleaned, 0, "IsNaN")
    if test is None or _source(_source(flags, 0, "Cast"), 0, "IsNaN") is not test:
        return None
    x, options = test.inputs[0], {name: attribute(by_flag, name) for name in by_flag.attributes}
    is_chain = flags.inputs[1] is pick.inputs[0] is by_value.outputs[1] and cleaned.inputs[2] is x
    is_alike = options == {name: attribute(by_value, name) for name in by_value.attributes}
    if not is_chain or not is_alike or integers(cleaned.inputs[1]) is None:
        return None
    is_nan, k = test.outputs[0], by_flag.inputs[1]
    keys = op.Where(is_nan, math.inf, x)
    classes = op.Add(op.cast(op.Equal(keys, math.inf), DType.INT32), op.cast(is_nan, DType.INT32))
    found, by_class = op.TopK(classes, k, outputs=2, **options)
    return op.Where(op.Greater(found, 0), by_class, op.TopK(keys, k, outputs=2, **options)[1])
