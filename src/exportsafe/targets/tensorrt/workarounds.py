"""Steers around the forms that TensorRT's parser or builder rejects, of operators that it otherwise takes."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, dims, integers, operand, rank
from exportsafe.targets.expansions.integers import REPAIRS
from exportsafe.targets.onnxruntime import workarounds as onnxruntime

_LONGEST_SHAPE = 64
_REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def _as_matrix(op: Builder, node: Any) -> Replacement:
    """These layers need two dimensions."""
    if rank(node.inputs[0]) != 1:
        return None
    return op.Squeeze(*op.again(op.Unsqueeze(node.inputs[0], [0]), axis=1), [0])


def _reduce(op: Builder, node: Any) -> Replacement:
    """A reduction takes neither a scalar nor flags."""
    x, is_flag = node.inputs[0], node.inputs[0].dtype == DType.BOOL
    if rank(x) == 0:
        return x if is_flag else op.again(op.Unsqueeze(x, [0]), [0], keepdims=0)
    if is_flag:
        return op.Greater(*op.again(op.cast(x, DType.INT32), *node.inputs[1:]), 0)
    return REPAIRS["ReduceSum"](op, node) if node.op_type == "ReduceSum" else None


def _slice(op: Builder, node: Any) -> Replacement:
    """Without `axes`, the parser expects a bound for every dimension."""
    count = (dims(node.inputs[1]) or [None])[0]
    if operand(node, 3) is not None or not isinstance(count, int):
        return None
    return op.again(
        *node.inputs[:3], op.constant(np.arange(count, dtype=node.inputs[1].dtype.numpy())), *node.inputs[4:]
    )


def _pad(op: Builder, node: Any) -> Replacement:
    """A vector of sizes can be padded only with zeros."""
    x, pads, fill = node.inputs[0], integers(node.inputs[1]), operand(node, 2)
    length = (dims(x) or [None])[0]
    is_short = rank(x) == 1 and isinstance(length, int) and length <= _LONGEST_SHAPE
    if not is_short or fill is None or not pads or attribute(node, "mode", "constant") != "constant":
        return None
    if min(pads) < 0:
        return None
    before, after = ([op.Expand(fill, [count])] if count else [] for count in pads)
    return op.Concat(*before, x, *after, axis=0)


def _einsum(op: Builder, node: Any) -> Replacement:
    """Labels must be lower case. Their order is kept, as an implicit result is sorted by it."""
    equation = attribute(node, "equation")
    labels = sorted(set(equation) & set(string.ascii_letters))
    if equation == equation.lower() or len(labels) > len(string.ascii_lowercase):
        return None
    renaming = str.maketrans(dict(zip(labels, string.ascii_lowercase, strict=False)))
    return op.again(*node.inputs, equation=equation.translate(renaming))


def _power(op: Builder, node: Any) -> Replacement:
    """Integers are raised in a loop, whose state must have its final shape from the start."""
    base, exponent = node.inputs
    if not base.dtype.is_integer():
        return onnxruntime.WORKAROUNDS["Pow"](op, node)
    if rank(exponent) == 0 or node.meta.get("broadcast"):
        return REPAIRS["Pow"](op, node)
    base = op.Expand(base, op.Shape(exponent))
    results = op.again(base, op.Expand(exponent, op.Shape(base)))
    op.nodes[-1].meta.update(broadcast=True, repaired=False)
    return results


def _is_nan(op: Builder, node: Any) -> Replacement:
    """The builder fails on IsNaN of a number that was computed from sizes."""
    x = node.inputs[0]
    return op.Not(op.Equal(x, x)) if rank(x) in (0, 1) else None


# ONNX Runtime computes the values when the file is verified, so it must not be led astray either.
# Its repair of integer products is left out: it only matters beyond 2 ** 53, and shrinks a loop's state.
_FOR_VERIFICATION = {name: rule for name, rule in onnxruntime.WORKAROUNDS.items() if name not in REPAIRS}

WORKAROUNDS: dict[str, Rule] = {
    **_FOR_VERIFICATION,
    **dict.fromkeys(("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax"), _as_matrix),
    **{f"Reduce{name}": _reduce for name in _REDUCTIONS},
    "Einsum": _einsum,
    "IsNaN": _is_nan,
    "Pad": _pad,
    "Pow": _power,
    "Slice": _slice,
}
