"""Gives the run-time checks the form in which the target notices them.

As translated, a check is `Gather(token, failed)`, whose index is out of range if it failed. The token is the
vector [0]; it passes through every check in order, and then into a Reshape of one output: the tie.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, apply, replace
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, is_check, literal, opset_of, walk
from exportsafe.structure import FAILED_CHECK
from exportsafe.structure.deployment import CHECK_SIZE


def stop_on_failure(model: ir.Model, for_stock_optimizer: bool = False) -> None:
    """A GPU's Gather gives 0 for an index out of range. A Reshape to a wrong size fails on any device.

    The stock optimizer sees through a Reshape of an int64, or to fewer than two unknown sizes.
    """

    def reshape(op: Builder, node: Any) -> ir.Value:
        token, failed = node.inputs
        if not for_stock_optimizer:
            return _resized(op, node, op.Add(failed, 1))
        shape = op.Add(token, op.Add(failed, [1, 1]))
        passed = _in_place_of(node, op.Reshape(np.zeros(1, np.int32), shape))
        return op.Cast(op.Squeeze(passed, [0]), to=DType.INT64)

    for node in _checks(model):
        apply(reshape, node, Inference(opset_of(model)))


def stop_with_number(model: ir.Model) -> list[str]:
    """For a runtime whose error names no node, but gives the size that was asked for. Returns the names."""

    def reshape(number: int, op: Builder, node: Any) -> ir.Value:
        return _resized(op, node, op.Add(op.Mul(node.inputs[1], CHECK_SIZE + number - 1), 1))

    return _numbered(model, reshape)


def report_failure(model: ir.Model) -> list[str]:
    """Adds the output that holds the number of the first check to fail, or 0. Returns the checks' names."""

    def count(number: int, op: Builder, node: Any) -> ir.Value:
        token, failed = node.inputs
        return _in_place_of(node, op.Where(op.Equal(token, 0), op.Mul(failed, number), token))

    names, graph = _numbered(model, count), model.graph
    if names:
        (tie,) = (node for node in graph if node.meta.get("tie"))
        (end,) = (node for node in graph if node.meta.pop("checks_passed", None))
        flag = ir.Value(name=FAILED_CHECK, type=ir.TensorType(DType.INT64), shape=ir.Shape([]))
        graph.append(ir.Node("", "Squeeze", [end.inputs[0], literal([0], DType.INT64)], outputs=[flag]))
        replace(tie, tie.inputs[:1])
        graph.outputs.append(flag)
    return names


def _numbered(model: ir.Model, rule: Callable[[int, Builder, Any], ir.Value]) -> list[str]:
    checks = _checks(model)
    for number, node in enumerate(checks, 1):
        apply(functools.partial(rule, number), node, Inference(opset_of(model)))
    return [str(node.name) for node in checks]


def _checks(model: ir.Model) -> list[ir.Node]:
    return [node for node in walk(model.graph) if is_check(node) and node.op_type == "Gather"]


def _resized(op: Builder, check: ir.Node, size: ir.Value) -> ir.Value:
    """The Gather gives the token a size that shape inference can tell, and keeps two Reshapes from fusing."""
    return op.Gather(_in_place_of(check, op.Reshape(check.inputs[0], size)), [0])


def _in_place_of(check: ir.Node, token: Any) -> ir.Value:
    token.producer().name, token.producer().meta["check"] = check.name, True
    return token
