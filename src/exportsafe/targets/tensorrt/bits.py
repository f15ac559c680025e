"""Bitwise operators as arithmetic on int32 and int64, since TensorRT has none."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, integers, rank

UNSIGNED = "unsigned"  # in a node's `meta`: its int64 operands hold the bits of uint64


def plain_sum(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """A sum of integers that stays exact in float64, and so needs no repair."""
    total = op.ReduceSum(x, [axis], keepdims=0)
    op.nodes[-1].meta["repaired"] = True
    return total


def _and(op: Builder, a: Any, b: Any) -> ir.Value:
    for x, mask in ((a, b), (b, a)):
        known = integers(mask) if rank(mask) == 0 else None
        if known and 0 <= known[0] < x.dtype.max and not known[0] & (known[0] + 1):
            return op.Mod(x, known[0] + 1)
    dtype = a.dtype
    powers = (2 ** np.arange(dtype.bitwidth - 1)).astype(dtype.numpy())
    sign, zero = op.constant(dtype.min, dtype), op.constant(0, dtype)

    def bits_of(x: ir.Value) -> ir.Value:
        magnitude = op.Sub(x, op.Where(op.Less(x, 0), sign, zero))
        return op.Mod(op.Div(op.Unsqueeze(magnitude, [-1]), powers), 2)

    common = op.Mul(bits_of(a), bits_of(b))
    # Each half has few enough bits for a runtime that sums integers in float64.
    halves = (np.where(powers < 2**31, powers, 0), np.where(powers < 2**31, 0, powers))
    sums = [plain_sum(op, op.Mul(common, half), -1) for half in halves if half.any()]
    return functools.reduce(op.Add, sums, op.Where(op.And(op.Less(a, 0), op.Less(b, 0)), sign, zero))


def _or(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    return op.Add(op.Sub(a, _and(op, a, b)), b)


def _xor(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    common = _and(op, a, b)
    return op.Add(op.Sub(a, common), op.Sub(b, common))


def _bitwise(on_flags: str, on_integers: Any, op: Builder, node: Any) -> Replacement:
    dtype = node.inputs[0].dtype
    if dtype == DType.BOOL:
        return op.emit(on_flags, *node.inputs)
    return on_integers(op, *node.inputs) if dtype in (DType.INT32, DType.INT64) else None


def _factors(op: Builder, amount: Any) -> list[ir.Value]:
    """Two numbers whose product is 2 ** amount, which itself may not fit."""
    powers = (2 ** np.arange(amount.dtype.bitwidth // 2 + 1)).astype(amount.dtype.numpy())
    half = op.Div(amount, 2)
    return [op.Gather(powers, part) for part in (half, op.Sub(amount, half))]


def _shift(op: Builder, node: Any) -> Replacement:
    x, amount = node.inputs
    if x.dtype not in (DType.INT32, DType.INT64):
        return None
    width = x.dtype.bitwidth
    amount = op.Where(op.Less(amount, 0), width, op.Min(amount, width))
    if attribute(node, "direction") == "LEFT":
        return functools.reduce(op.Mul, _factors(op, amount), x)
    shifted = x
    for factor in _factors(op, amount):
        shifted = op.Div(op.Sub(shifted, op.Mod(shifted, factor)), factor)
    if not node.meta.get(UNSIGNED):
        return shifted
    is_large = op.cast(op.Less(x, 0), x.dtype)  # so it was read as 2 ** 64 too small
    return op.Add(shifted, functools.reduce(op.Mul, _factors(op, op.Sub(width, amount)), is_large))


EXPANSIONS: dict[str, Rule] = {
    "BitShift": _shift,
    "BitwiseAnd": functools.partial(_bitwise, "And", _and),
    "BitwiseNot": functools.partial(_bitwise, "Not", lambda op, x: op.Sub(-1, x)),
    "BitwiseOr": functools.partial(_bitwise, "Or", _or),
    "BitwiseXor": functools.partial(_bitwise, "Xor", _xor),
}
