"""Steers around the kernels and load-time rewrites of OpenVINO that change an answer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.inference import entries
from exportsafe.graph.values import HALVES, DType, attribute, constant, dims, is_constant, operand, rank
from exportsafe.targets.expansions.integers import REPAIRS
from exportsafe.targets.openvino import integers, rounding
from exportsafe.targets.openvino.emitting import as_written
from exportsafe.targets.openvino.guards import hard_sigmoid
from exportsafe.targets.openvino.kernels import SHORT_INTEGERS
from exportsafe.targets.openvino.ordering import stable_top
from exportsafe.targets.openvino.recurrence import step_by_step


def _by_dtype(for_integers: Rule | None, for_floats: Rule | None) -> Rule:
    def choose(op: Builder, node: Any) -> Replacement:
        dtype = node.inputs[0].dtype
        rule = for_integers if dtype.is_integer() else for_floats if dtype.is_floating_point() else None
        return None if rule is None else rule(op, node)

    return choose


def _cast(op: Builder, node: Any) -> Replacement:
    x, to = node.inputs[0], DType(attribute(node, "to"))
    if x.dtype is None:
        return None
    if to in SHORT_INTEGERS:
        return integers.wrapping_cast(op, x, to)
    if to in rounding.SHORT_FLOATS:
        return rounding.shortening_cast(op, node)
    if to == DType.BOOL and x.dtype in (DType.FLOAT, *HALVES):
        return op.Not(op.Equal(x, 0))  # NaN would be false
    return None


def _greater(op: Builder, node: Any) -> Replacement:
    """NaN would be greater than anything. The opposite comparisons are right."""
    return op.emit(node.op_type.replace("Greater", "Less"), node.inputs[1], node.inputs[0])


@as_written
def _extreme(op: Builder, node: Any) -> Replacement:
    """The kernels start from the largest finite number. Masks hold infinities even where data do not."""
    x, is_max = node.inputs[0], node.op_type == "ReduceMax"
    infinity = -math.inf if is_max else math.inf
    (result,) = op.again(*node.inputs)
    others = op.cast(op.Not(op.Equal(x, infinity)), DType.FLOAT)
    (has_others,) = op.again(others if is_max else op.Neg(others), *node.inputs[1:])
    return op.Where(op.Equal(has_others, 1 if is_max else -1), result, infinity)


def _hard_sigmoid(op: Builder, node: Any) -> Replacement:
    return hard_sigmoid(op, node) if attribute(node, "beta") == 0 else None


def _compress(op: Builder, node: Any) -> Replacement:
    """As converted, it loses track of its rank."""
    (x, mask), axis = node.inputs, attribute(node, "axis")
    kept = op.Reshape(op.NonZero(mask), [-1])
    return op.Gather(op.Reshape(x, [-1]), kept, axis=0) if axis is None else op.Gather(x, kept, axis=axis)


def _gather_elements(op: Builder, node: Any) -> Replacement:
    """The data may not be longer than the indices on the other axes."""
    (x, indices), ours, theirs = node.inputs, dims(node.inputs[0]), dims(node.inputs[1])
    if not ours or not theirs:
        return None
    along = attribute(node, "axis", 0) % len(ours)
    axes = [i for i, size in enumerate(ours) if i != along and (size is None or size != theirs[i])]
    if not axes:
        return None
    for axis in axes:
        x = op.Gather(x, op.Range(0, op.Gather(op.Shape(indices), np.int64(axis)), 1), axis=axis)
    return op.again(x, indices)


def _expand(op: Builder, node: Any) -> Replacement:
    """Of 0 and 1 it takes the greater, so both operands are made empty on an axis where one of them is."""
    (x, shape), sizes, wanted = node.inputs, dims(node.inputs[0]), entries(node.inputs[1])
    if sizes is None or wanted is None:
        return None
    count = max(len(sizes), len(wanted))
    pairs = zip([1] * (count - len(sizes)) + sizes, [1] * (count - len(wanted)) + wanted, strict=True)
    axes = [axis for axis, pair in enumerate(pairs) if _may_be_none_and_one(*pair)]
    if not axes:
        return None
    if count > len(sizes):
        x = op.Unsqueeze(x, list(range(count - len(sizes))))
    if count > len(wanted):
        shape = op.Concat([1] * (count - len(wanted)), shape, axis=0)
    shape = op.Where(op.Equal(shape, 1), op.Shape(x), shape)
    return op.again(op.Slice(x, [0] * len(axes), op.Gather(shape, axes), axes), shape)


def _may_be_none_and_one(size: int | str | None, other: int | str | None) -> bool:
    is_same = size is not None and size == other
    return not is_same and not any(isinstance(n, int) and n > 1 for n in (size, other))


def _power(op: Builder, node: Any) -> Replacement:
    """The kernel rounds. The loop that stands in for it must keep the ranks of what it carries."""
    base, exponent = node.inputs
    if rank(exponent) == rank(base) or (is_constant(exponent) and rank(exponent) == 0):
        return REPAIRS["Pow"](op, node)
    if None in (rank(base), rank(exponent)):
        return None
    (result,) = op.again(op.Expand(base, op.Shape(exponent)), op.Expand(exponent, op.Shape(base)))
    op.nodes[-1].meta["repaired"] = False
    return result


def _max_pool(op: Builder, node: Any) -> Replacement:
    """With ceil_mode, it keeps a last window that starts in the padding."""
    kernel = attribute(node, "kernel_shape")
    count = len(kernel)
    pads = list(attribute(node, "pads", [0] * 2 * count))
    strides, dilations = (attribute(node, name, [1] * count) for name in ("strides", "dilations"))
    rounding_up = [pad + stride - 1 for pad, stride in zip(pads[count:], strides, strict=True)]
    ends = [min(pad, (n - 1) * gap) for pad, n, gap in zip(rounding_up, kernel, dilations, strict=True)]
    if not attribute(node, "ceil_mode", 0) or ends == rounding_up or rank(node.inputs[0]) is None:
        return None
    return op.again(*node.inputs, ceil_mode=0, pads=pads[:count] + ends)


def _resize(op: Builder, node: Any) -> Replacement:
    """It ignores the scale of an axis whose size stays. Of three times the rows, every third is right."""
    x, scales, count = node.inputs[0], operand(node, 2), rank(node.inputs[0])
    is_centred = attribute(node, "coordinate_transformation_mode", "half_pixel") == "half_pixel"
    if attribute(node, "mode") != "cubic" or not is_centred or attribute(node, "axes") or not count:
        return None
    known = constant(scales)
    if scales is None or (known is not None and not ((known > 1) & (known < 2)).any()):
        return None
    lengths = op.cast(op.Shape(x), DType.FLOAT)
    stays = op.And(op.Less(1, scales), op.Less(op.Mul(lengths, scales), op.Add(lengths, 1)))
    starts = op.cast(stays, DType.INT64)
    steps = op.Add(op.Mul(starts, 2), 1)
    (resized,) = op.again(x, None, op.Mul(scales, op.cast(steps, DType.FLOAT)))
    ends = op.Where(stays, op.Mul(op.Shape(x), 3), op.Shape(resized))
    spatial = list(range(2, count))
    starts, ends, steps = (op.Gather(vector, spatial) for vector in (starts, ends, steps))
    return op.Slice(resized, starts, ends, spatial, steps)


WORKAROUNDS: dict[str, Rule] = {
    "Cast": _cast,
    "Compress": _compress,
    "Div": _by_dtype(integers.divide, rounding.before_rounding),
    "Expand": _expand,
    "GRU": step_by_step,
    "GatherElements": _gather_elements,
    "Greater": _by_dtype(None, _greater),
    "GreaterOrEqual": _by_dtype(None, _greater),
    "HardSigmoid": _hard_sigmoid,
    "LSTM": step_by_step,
    "MaxPool": _max_pool,
    "Mod": _by_dtype(integers.remainder, rounding.remainder),
    "Mul": _by_dtype(None, rounding.before_rounding),
    "Pow": _by_dtype(_power, None),
    "RNN": step_by_step,
    "ReduceMax": _by_dtype(integers.extreme, _extreme),
    "ReduceMean": _by_dtype(None, rounding.long_sum),
    "ReduceMin": _by_dtype(integers.extreme, _extreme),
    "ReduceProd": REPAIRS["ReduceProd"],
    "ReduceSum": _by_dtype(integers.total, rounding.long_sum),
    "Resize": _resize,
    "TopK": stable_top,
}
