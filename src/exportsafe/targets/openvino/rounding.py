"""Arithmetic in which the last bit decides the answer: remainders, casts, and what is then rounded."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import (
    DType,
    attribute,
    constant,
    dims,
    is_constant,
    made_by,
    never_empty,
    reduced_axes,
    walk,
)
from exportsafe.targets.narrowing import NARROWED
from exportsafe.targets.openvino.emitting import MOVERS, as_written, reaches
from exportsafe.targets.precision import is_step

_ROUND_TRIP = "round trip"
_LOOK_AHEAD = 6
_PIECE_BITS = 11
_LONGEST_SUM, _LANES, _FEW_RESULTS = 2**12, 8, 16
_KEEP_STEPS = MOVERS | {"Abs", "Add", "Cast", "Clip", "Max", "Min", "Mul", "Neg", "Sub", "Where"}
# Bits of the significand, the least normal number, and the least that overflows.
SHORT_FLOATS = {
    DType.BFLOAT16: (8, 0.0, math.inf),
    DType.FLOAT16: (11, 2.0**-14, 65520.0),
    DType.FLOAT8E4M3FN: (4, 2.0**-6, math.inf),
    DType.FLOAT8E5M2: (3, 2.0**-14, 61440.0),
}


def _leading(op: Builder, x: ir.Value, bits: int) -> ir.Value:
    """Rounded to so many bits, after Veltkamp. NaN if it is infinite or nearly so."""
    scaled = op.Mul(x, 2.0 ** (24 - bits) + 1)
    return op.Sub(scaled, op.Sub(scaled, x))


def _pieces(op: Builder, x: ir.Value) -> list[ir.Value]:
    """Terms that are short enough for exact products, largest first. A float64 constant keeps every bit."""
    content = x.meta[NARROWED].numpy() if is_constant(x) and x.meta.get(NARROWED) else constant(x)
    if content is None or not np.isfinite(content).all():
        high = _leading(op, x, 12)
        return [high, op.Sub(x, high)]
    left, pieces = content.astype(np.float64), list[ir.Value]()
    while left.any() or not pieces:
        fraction, exponent = np.frexp(left)
        piece = np.ldexp(np.round(fraction * 2**_PIECE_BITS), exponent - _PIECE_BITS)
        pieces.append(op.constant(np.asarray(piece, np.float32)))
        left = left - piece
    return pieces


def _excess(op: Builder, a: ir.Value, b: ir.Value, near: ir.Value) -> ir.Value:
    """`a * b - near` without rounding the product, after Dekker."""
    ours, theirs = _pieces(op, a), _pieces(op, b)
    pairs = sorted(((i, j) for i in range(len(ours)) for j in range(len(theirs))), key=sum)
    result = op.Neg(near)
    for i, j in pairs:
        result = op.Add(op.Mul(ours[i], theirs[j]), result)
    return result


@as_written
def remainder(op: Builder, node: Any) -> Replacement:
    """The kernel subtracts a rounded product, so that `1.0 % 0.1` is 0."""
    a, b = (op.cast(value, DType.FLOAT) for value in node.inputs)
    left = a
    for _ in range(2):  # each takes 23 bits off the quotient
        left = op.Neg(_excess(op, op.Round(op.Div(left, b)), b, left))
    crossed = op.Less(op.Mul(left, op.Sign(a)), 0)
    left = op.Where(crossed, op.Add(left, op.Mul(op.Sign(a), op.Abs(b))), left)
    left = op.Where(op.IsNaN(left), op.Mod(a, b, fmod=1), left)
    return op.cast(op.Where(op.Less(op.Abs(a), op.Abs(b)), a, left), node.inputs[0].dtype)


def _divide_truly(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The plugin multiplies by the reciprocal, so that 41 / 41 is below 1."""
    quotient = op.Div(a, b)
    corrected = op.Sub(quotient, op.Div(_excess(op, quotient, b, a), b))
    return op.Where(op.IsNaN(corrected), quotient, corrected)


@as_written
def before_rounding(op: Builder, node: Any) -> Replacement:
    """A product or quotient that is about to be rounded, as in `int(n * 0.7)`.

    One that was float64 is put on the side of the nearest half on which float64 would be.
    """
    (a, b), output = node.inputs, node.outputs[0]
    if a.dtype != DType.FLOAT:
        return None
    is_rounded = reaches(output, is_step, _KEEP_STEPS, _LOOK_AHEAD)
    if not is_rounded or NARROWED not in output.meta:
        is_compared = any(use.node.op_type.startswith(("Equal", "Greater", "Less")) for use in output.uses())
        return _divide_truly(op, a, b) if node.op_type == "Div" and (is_rounded or is_compared) else None
    result = op.emit(node.op_type, a, b)
    half = op.Mul(op.Round(op.Add(result, result)), 0.5)
    excess = _excess(op, a, b, half) if node.op_type == "Mul" else op.Neg(op.Div(_excess(op, half, b, a), b))
    size = op.Abs(half)
    # Halfway to the next float64. Below a power of two, the gap is half as wide.
    towards_zero = op.cast(op.Less(op.Mul(excess, half), 0), DType.FLOAT)
    powers = np.float32(2) ** np.arange(-2, 23, dtype=np.float32)
    inside = op.Unsqueeze(op.Sub(size, op.Mul(towards_zero, 0.25)), [-1])
    power = op.ReduceMax(
        op.Mul(op.cast(op.LessOrEqual(powers, inside), DType.FLOAT), powers), [-1], keepdims=0
    )
    slack, nudge = op.Mul(power, 2.0**-53), op.Mul(size, 2.0**-23)
    moved = op.Where(op.Less(slack, excess), op.Max(result, op.Add(half, nudge)), half)
    moved = op.Where(op.Less(excess, op.Neg(slack)), op.Min(result, op.Sub(half, nudge)), moved)
    return op.Where(op.And(op.Less(size, 2.0**21), op.Not(op.IsNaN(excess))), moved, result)


def _may_be_long(x: ir.Value, axes: list[int]) -> bool:
    """A sum of unknown length is taken to be long only if it has few results."""
    sizes: Any = dims(x) or []
    reduced = {axis % len(sizes) for axis in axes or range(len(sizes))} if sizes else set()
    terms, results = ([n for i, n in enumerate(sizes) if (i in reduced) == side] for side in (True, False))
    if never_empty(terms):
        return math.prod(terms) > _LONGEST_SUM * (_LANES if len(sizes) - 1 in reduced else 1)
    return never_empty(results) and math.prod(results) <= _FEW_RESULTS


@as_written
def long_sum(op: Builder, node: Any) -> Replacement:
    """With no float64 to add in, a second pass over the differences from the mean takes out the error."""
    x, axes = node.inputs[0], reduced_axes(node)
    if axes is None or (not axes and attribute(node, "noop_with_empty_axes", 0)):
        return None
    if x.dtype != DType.FLOAT or not _may_be_long(x, axes):
        return None
    mean = op.ReduceMean(x, axes) if axes else op.ReduceMean(x)
    mean = op.Where(op.Less(op.Abs(mean), math.inf), mean, 0)
    (rest,) = op.again(op.Sub(x, mean), *node.inputs[1:])
    if node.op_type == "ReduceSum":
        mean = op.Mul(mean, op.cast(op.Div(op.Size(x), op.Max(op.Size(mean), 1)), DType.FLOAT))
    return op.Add(rest, op.Reshape(mean, op.Shape(rest)))


def mark_round_trips(model: ir.Model) -> list[str]:
    """Finds `x.half().float()`, before casts of that kind are put around operators that lack a kernel."""
    for node in walk(model.graph):
        source = made_by(node.inputs[0], "Cast") if node.op_type == "Cast" else None
        if source is not None and attribute(source, "to") in SHORT_FLOATS:
            source.meta[_ROUND_TRIP] = True
    return []


@as_written
def shortening_cast(op: Builder, node: Any) -> Replacement:
    """The plugin drops the rounding to 16 bits, rounds twice on the way to 8, and never saturates."""
    x, to = node.inputs[0], DType(attribute(node, "to"))
    if not node.meta.get(_ROUND_TRIP) or x.dtype != DType.FLOAT or is_constant(x):
        return None
    bits, least_normal, too_large = SHORT_FLOATS[to]
    if to.bitwidth == 8 and attribute(node, "saturate", 1):
        x = op.Where(op.Less(float(to.max), op.Abs(x)), op.Mul(op.Sign(x), float(to.max)), x)
    rounded = _leading(op, x, bits)
    if least_normal:
        grid = least_normal * 2.0 ** (1 - bits)
        rounded = op.Where(op.Less(op.Abs(x), least_normal), op.Mul(op.Round(op.Div(x, grid)), grid), rounded)
        rounded = op.Where(op.Less(op.Abs(x), too_large), rounded, op.Mul(x, math.inf))
    return op.again(op.Where(op.IsNaN(rounded), x, rounded))
