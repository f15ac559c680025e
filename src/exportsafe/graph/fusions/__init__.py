"""Finds layers by their dataflow, and writes each in the form that runs fastest. Only rounding may differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule, apply
from exportsafe.graph.fusions import attention, attention_operands, batch_norm, rms_norm, rotary
from exportsafe.graph.fusions.scope import FUSED_OPSET, Scope
from exportsafe.graph.inference import Inference
from exportsafe.graph.optimizer import optimize
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import nested, opset_of, walk

__all__ = ["Scope", "fuse"]

_OLDEST_OPSET = 18  # which the rules are written in
_FUSED = ("Attention", "RMSNormalization", "RotaryEmbedding")
_Step = tuple[tuple[str, ...], Rule]


def fuse(model: ir.Model, scope: Scope) -> None:
    """Runs on an optimized graph."""
    if opset_of(model) < _OLDEST_OPSET:
        return
    inference, is_changed = Inference(opset_of(model)), False
    for anchors, rule in _steps(opset_of(model), scope):
        nodes = [node for node in walk(model.graph) if node.op_type in anchors and _may_change(node)]
        if sum(apply(rule, node, inference) is not None for node in nodes):
            is_changed = True
            tidy(model)  # the next step counts the readers of each value
    if is_changed:
        optimize(model)  # layers share their masks and tables again


def _steps(opset: int, scope: Scope) -> Iterator[_Step]:
    """The operators at which each rule starts, which are the last of what it replaces."""
    if not scope.keep_weights:
        yield ("BatchNormalization",), batch_norm.into_product
    if opset < FUSED_OPSET:
        yield ("Mul", "Div"), rms_norm.as_quotient
    else:
        yield ("Mul", "Div"), _where_it_runs(rms_norm.as_one_node, scope)
        yield ("Add", "Concat", "Reshape"), _where_it_runs(rotary.as_one_node, scope)
        yield ("MatMul",), _where_it_runs(attention.as_one_node, scope)
        yield ("Attention",), attention_operands.with_grouped_heads
    if scope.tuned_for_cpu:
        yield ("Reshape",), attention_operands.factor_after_merging
        if opset >= FUSED_OPSET:
            yield ("Attention",), attention_operands.with_cache
            yield ("Reshape",), attention_operands.with_merged_heads
        else:
            yield ("MatMul",), functools.partial(attention.product_by_group, scope)


def _may_change(node: ir.Node) -> bool:
    return not (node.domain or "own" in node.meta or node.meta.get("tie"))


def _where_it_runs(rule: Callable[[Scope, Builder, Any], Replacement], scope: Scope) -> Rule:
    def checked(op: Builder, node: Any) -> Replacement:
        results = rule(scope, op, node)
        made = [each for new in op.nodes for each in (new, *nested(new)) if each.op_type in _FUSED]
        return results if all(map(scope.runs, made)) else None

    return checked
