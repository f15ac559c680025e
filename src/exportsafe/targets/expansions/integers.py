"""Integer operators that have no kernel, or whose kernel works in float64 and so rounds and saturates."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, constant, integers, made_by, operand, rank, reduced_axes

_MOVERS = ("Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_LOOK_BACK = 6


def _is_modest(value: ir.Value, narrow_too: bool, depth: int = _LOOK_BACK) -> bool:
    """Whether the value holds sizes, or else widened flags and short integers, which float64 sums exactly."""
    if (array := constant(value)) is not None:
        return bool((abs(array.astype(np.float64)) < 2**15).all()) and (narrow_too or depth < _LOOK_BACK)
    node: Any = made_by(value, "Cast", "Concat", "Shape", *_MOVERS)
    if node is None or not depth:
        return False
    if node.op_type == "Shape":
        return True
    source = node.inputs[0].dtype
    if node.op_type == "Cast" and source is not None and not source.is_floating_point():
        if source == DType.BOOL or (narrow_too and source.bitwidth <= 16):
            return True
    elif node.op_type == "Cast":
        return False
    parts = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return all(_is_modest(part, narrow_too, depth - 1) for part in parts)


def _filled_like_reduced(op: Builder, x: ir.Value, axis: int, reduction: str) -> ir.Value:
    """The reduction's neutral element, in the shape of `x` with one element on the axis."""
    neutral = op.emit(reduction, op.Slice(x, [0], [0], [axis]), [axis])
    op.nodes[-1].meta["repaired"] = True
    return neutral


def _sum_along(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    last = op.Slice(op.CumSum(x, np.int64(axis)), [-1], [END], [axis])
    return op.Slice(
        op.Concat(last, _filled_like_reduced(op, x, axis, "ReduceSum"), axis=axis), [0], [1], [axis]
    )


def _product_along(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """Multiplies neighbours until one is left."""
    ones = _filled_like_reduced(op, x, axis, "ReduceProd")

    def halve(body: Builder, factors: ir.Value) -> list[ir.Value]:
        padded = body.Concat(factors, ones, axis=axis)
        left, right = body.Slice(padded, [0], [-1], [axis], [2]), body.Slice(padded, [1], [END], [axis], [2])
        halved = body.Mul(left, right)
        return [body.Greater(body.Gather(body.Shape(halved), np.int64(axis)), 1), halved]

    return op.repeat(halve, op.Concat(x, ones, axis=axis))[0]


def _reduce(
    along: Callable[..., ir.Value], prepare: Callable[..., ir.Value], op: Builder, node: Any
) -> Replacement:
    x, axes, keep = node.inputs[0], reduced_axes(node), attribute(node, "keepdims", 1)
    if not x.dtype.is_integer() or axes is None:
        return None
    if x.dtype == DType.INT64 and _is_modest(x, narrow_too=along is _sum_along):
        return None
    if not axes and attribute(node, "noop_with_empty_axes", 0):
        return prepare(op, x)
    if x.dtype != DType.INT64:
        (wide,) = op.again(op.cast(x, DType.INT64), *node.inputs[1:])
        op.nodes[-1].meta["repaired"] = False
        return op.cast(wide, x.dtype)
    total = prepare(op, x)
    if not axes or rank(x) == 0:
        total = along(op, op.Reshape(total, [-1]), 0)
        return op.Reshape(total, op.Add(op.Mul(op.Shape(x), 0), 1) if keep else [])
    for axis in axes:
        total = along(op, total, axis)
    return total if keep else op.Squeeze(total, axes)


def _power(op: Builder, node: Any) -> Replacement:
    """By repeated squaring, which wraps around as torch does."""
    base, exponent = node.inputs
    if not base.dtype.is_integer() or exponent.dtype is None:
        return None
    known = integers(exponent) if rank(exponent) == 0 else None
    if known and known[0] >= 1 and float(known[0]).is_integer():
        result = base
        for bit in f"{int(known[0]):b}"[1:]:
            result = op.Mul(result, result)
            result = op.Mul(result, base) if bit == "1" else result
        return result
    if not exponent.dtype.is_integer():
        return None

    def step(body: Builder, result: ir.Value, square: ir.Value, left: ir.Value) -> list[ir.Value]:
        odd = body.Equal(body.Mod(left, 2), 1)
        result, left = body.Where(odd, body.Mul(result, square), result), body.Div(left, 2)
        more = body.Greater(body.ReduceMax(left, keepdims=0), 0)
        return [more, result, body.Mul(square, square), left]

    exponent = op.cast(exponent, DType.INT64)
    result = op.repeat(step, op.Expand(op.constant(1, base.dtype), op.Shape(base)), base, op.Abs(exponent))[0]
    fraction = op.And(op.Less(exponent, 0), op.Not(op.Equal(op.Abs(base), 1)))
    return op.Where(fraction, 0, result)


def _gemm(op: Builder, node: Any) -> Replacement:
    def scaled(value: ir.Value, name: str) -> ir.Value:
        factor = int(attribute(node, name, 1))
        return value if factor == 1 else op.Mul(value, op.cast(op.constant(np.int64(factor)), value.dtype))

    a, b = (
        op.Transpose(value, perm=[1, 0]) if attribute(node, name, 0) else value
        for value, name in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    product, bias = scaled(op.MatMul(a, b), "alpha"), operand(node, 2)
    return product if bias is None else op.Add(product, scaled(bias, "beta"))


def _shift(op: Builder, node: Any) -> Replacement:
    """Signed shifts: the bits move as unsigned ones, and a right shift keeps the sign."""
    x, amount = node.inputs
    if not x.dtype.is_signed():
        return None
    if attribute(node, "direction") == "LEFT":
        return op.cast(op.again(op.cast(x, DType.UINT64), op.cast(amount, DType.UINT64))[0], x.dtype)
    sign = op.Neg(op.cast(op.Less(x, 0), x.dtype))
    shifted = op.again(op.cast(op.BitwiseXor(x, sign), DType.UINT64), op.cast(amount, DType.UINT64))[0]
    return op.BitwiseXor(op.cast(shifted, x.dtype), sign)


def _unchanged(op: Builder, node: Any) -> Replacement:
    return node.inputs[0]


EXPANSIONS: dict[str, Rule] = {
    "BitShift": _shift,
    "BitwiseNot": lambda op, node: op.Not(node.inputs[0]) if node.inputs[0].dtype == DType.BOOL else None,
    "Ceil": _unchanged,
    "Floor": _unchanged,
    "Gemm": _gemm,
    "Relu": lambda op, node: op.Max(node.inputs[0], 0),
    "Round": _unchanged,
    "Sum": lambda op, node: functools.reduce(op.Add, node.inputs),
}

REPAIRS: dict[str, Rule] = {
    "Pow": _power,
    "ReduceL1": functools.partial(_reduce, _sum_along, lambda op, x: op.Abs(x)),
    "ReduceProd": functools.partial(_reduce, _product_along, lambda op, x: x),
    "ReduceSum": functools.partial(_reduce, _sum_along, lambda op, x: x),
    "ReduceSumSquare": functools.partial(_reduce, _sum_along, lambda op, x: op.Mul(x, x)),
}
