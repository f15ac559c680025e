"""TopK puts equal elements in any order. ONNX promises that of their indices, and sorts rely on it."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.inference import entries
from exportsafe.graph.values import DType, attribute, dims, integers, is_used, rank
from exportsafe.targets.openvino.emitting import as_written

# A key is a run's number and a digit of the index, and must fit 31 bits.
_ONE_DIGIT = 2**15
_RADIX = 2**10


@as_written
def stable_top(op: Builder, node: Any) -> Replacement:
    x, wanted = node.inputs
    count, sizes, known = rank(x), dims(x), integers(wanted)
    if not count or sizes is None or (known and known[0] and not is_used(node.outputs[1])):
        return None
    axis, largest = attribute(node, "axis", -1) % count, attribute(node, "largest", 1)
    k = wanted
    if not (known and known[0]):  # for k = 0, the results have the wrong shape
        k = op.Min(op.Max(wanted, 1), op.Gather(op.Shape(x), [axis]))
    values, order = op.TopK(x, k, axis=axis, largest=largest, outputs=2)
    if is_used(node.outputs[1]):
        is_sort = sizes[axis] is not None and entries(wanted) == [sizes[axis]]
        if is_sort:
            order = _order_ties(op, values, order, k, axis)
        else:
            places = _winners(op, x, values, k, axis, largest)
            _, order = op.TopK(
                op.GatherElements(x, places, axis=axis), k, axis=axis, largest=largest, outputs=2
            )
            order = op.GatherElements(places, _order_ties(op, values, order, k, axis), axis=axis)
    return [result if k is wanted else op.Slice(result, [0], wanted, [axis]) for result in (values, order)]


def _running_count(op: Builder, flags: ir.Value, axis: int) -> ir.Value:
    return op.CumSum(op.cast(flags, DType.INT64), np.int64(axis))


def _winners(op: Builder, x: ir.Value, values: ir.Value, k: ir.Value, axis: int, largest: int) -> ir.Value:
    """The indices of the k best, ascending. Among those that tie for the last place, the first win."""
    last = op.Slice(values, [-1], [END], [axis])
    beats, ties = op.Less(last, x) if largest else op.Less(x, last), op.Equal(x, last)
    vacant = op.Slice(_running_count(op, op.Equal(values, last), axis), [-1], [END], [axis])
    wins = op.Or(beats, op.And(ties, op.LessOrEqual(_running_count(op, ties, axis), vacant)))
    return op.TopK(
        op.Where(wins, _running_count(op, wins, axis), op.Add(k, 1)), k, axis=axis, largest=0, outputs=2
    )[1]


def _order_ties(op: Builder, values: ir.Value, order: ir.Value, k: ir.Value, axis: int) -> ir.Value:
    """Sorts `order`, which holds numbers below k, within each run of equal values."""

    def refine(keys: ir.Value, order: ir.Value, digit: ir.Value, radix: int) -> list[ir.Value]:
        previous = op.Concat(op.Slice(keys, [0], [1], [axis]), op.Slice(keys, [0], [-1], [axis]), axis=axis)
        runs = _running_count(op, op.Not(op.Equal(keys, previous)), axis)
        keys, moves = op.TopK(op.Add(op.Mul(runs, radix), digit), k, axis=axis, largest=0, outputs=2)
        return [keys, op.GatherElements(order, moves, axis=axis)]

    if (known := integers(k)) and known[0] <= _ONE_DIGIT:
        return refine(values, order, order, _ONE_DIGIT)[1]
    keys, coarse = refine(values, order, op.Div(order, _RADIX), _RADIX)
    fine = refine(keys, coarse, op.Sub(coarse, op.Mul(op.Div(coarse, _RADIX), _RADIX)), _RADIX)[1]
    return op.Where(op.LessOrEqual(k, _RADIX**2), fine, order)
