"""Local rewrites that change no bit of any result.

A rule reads the operands, never the sizes annotated on the node's own result: an operand that
looks idle may be what ties a run-time check to an output.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement, Rule
from exportsafe.graph.inference import Sizes, entries
from exportsafe.graph.values import (
    HALVES,
    DType,
    attribute,
    constant,
    dims,
    integers,
    is_constant,
    is_used,
    made_by,
    never_empty,
    operand,
    rank,
)

_SIGNIFICAND_BITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT: 24, DType.DOUBLE: 53}


def holds_exactly(wide: ir.DataType, narrow: ir.DataType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow in (wide, DType.BOOL):
        return wide in _SIGNIFICAND_BITS or wide.is_integer() or wide == narrow
    if narrow.is_integer() and wide.is_integer():
        return bool(wide.min <= narrow.min and narrow.max <= wide.max)
    if narrow.is_integer():
        return narrow.bitwidth <= _SIGNIFICAND_BITS.get(wide, 0)
    return (wide == DType.FLOAT and narrow in HALVES) or (
        wide == DType.DOUBLE and narrow in _SIGNIFICAND_BITS
    )


def _identity(op: Builder, node: Any) -> Replacement:
    return None if node.outputs[0].is_graph_output() else node.inputs[0]


def _cast(op: Builder, node: Any) -> Replacement:
    x, to = node.inputs[0], DType(attribute(node, "to"))
    if x.dtype == to:
        return x
    inner: Any = made_by(x, "Cast")
    source = inner and inner.inputs[0]
    if source and source.dtype and x.dtype and holds_exactly(x.dtype, source.dtype):
        if "saturate" in node.attributes:
            return None
        # An integer that is out of range wraps, but a float that is out of range is undefined.
        through_float = x.dtype.is_floating_point() and source.dtype.is_integer() and to.is_integer()
        if not through_float or holds_exactly(to, source.dtype):
            return op.cast(source, to)
    return None


def cast_like(op: Builder, node: Any) -> Replacement:
    dtype = node.inputs[1].dtype
    return None if dtype is None else op.cast(node.inputs[0], dtype)


def _is_filled_with(value: ir.Value, number: float, other: ir.Value) -> bool:
    """Whether `value` is just that number, sign of zero included, and broadcasts into `other`."""
    array = constant(value)
    if array is None or array.size != 1 or array.ndim > (rank(other) or 0):
        return False
    item = float(array.reshape(()))
    return item == number and (array.dtype.kind in "iub" or np.signbit(item) == np.signbit(number))


def _neutral(number: float, commutes: bool) -> Rule:
    def rule(op: Builder, node: Any) -> Replacement:
        a, b = node.inputs
        if _is_filled_with(b, number, a):
            return a
        return b if commutes and _is_filled_with(a, number, b) else None

    return rule


def _not(op: Builder, node: Any) -> Replacement:
    inner = made_by(node.inputs[0], "Not")
    return inner.inputs[0] if inner else None


def _reshape(op: Builder, node: Any) -> Replacement:
    x, shape = node.inputs
    target, literal_zeros = entries(shape), attribute(node, "allowzero", 0)
    if target is None:
        return None
    if (None not in target and target == dims(x)) or (target == [-1] and rank(x) == 1):
        return x if is_constant(shape) or _reads_only_sizes(shape) else None
    never_zero = never_empty(target)
    inner = made_by(x, "Reshape", "Squeeze", "Unsqueeze", "Flatten")
    if inner and (literal_zeros or never_zero) and all(map(is_constant, inner.inputs[1:])):
        return op.again(inner.inputs[0], shape)
    if literal_zeros and never_zero:
        return op.again(x, shape, allowzero=None)  # the form that ONNX Runtime's fusions match
    if not is_constant(shape) and _reads_only_sizes(shape) and (fixed := _copying_sizes(x, target)):
        return op.again(x, fixed, allowzero=None)
    return None


def _copying_sizes(x: ir.Value, target: Sizes) -> list[int] | None:
    """A constant shape, if each size that varies stays on its axis: a 0 copies it."""
    own = [*(dims(x) or ()), *[None] * len(target)]
    stays = [isinstance(size, str) and size == old for size, old in zip(target, own, strict=False)]
    fixed = [0 if is_copied else size for size, is_copied in zip(target, stays, strict=True)]
    is_settled = all(stay or (isinstance(n, int) and n > 0) for n, stay in zip(fixed, stays, strict=True))
    return fixed if is_settled else None  # type: ignore[return-value]


def _reads_only_sizes(value: ir.Value | None) -> bool:
    if value is None or is_constant(value) or made_by(value, "Shape"):
        return True
    node = made_by(value, "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Abs")
    return node is not None and all(map(_reads_only_sizes, node.inputs))


def _expand(op: Builder, node: Any) -> Replacement:
    x, shape = node.inputs
    have, want = dims(x), entries(shape)
    if have is None or want is None or len(want) > len(have) or None in want:
        return None
    same = all(size in (1, own) for size, own in zip(reversed(want), reversed(have), strict=False))
    return x if same and _reads_only_sizes(shape) else None


def _abs(op: Builder, node: Any) -> Replacement:
    known = entries(node.inputs[0])
    sizes = known and all(isinstance(n, str) or (n is not None and n >= 0) for n in known)
    return node.inputs[0] if sizes or made_by(node.inputs[0], "Shape") else None


def _transpose(op: Builder, node: Any) -> Replacement:
    x, order = node.inputs[0], attribute(node, "perm")
    if order is None:
        return None
    if list(order) == list(range(len(order))):
        return x
    inner = made_by(x, "Transpose")
    if inner and (first := attribute(inner, "perm")) is not None and len(first) == len(order):
        return op.again(inner.inputs[0], perm=[first[axis] for axis in order])
    return None


def _slice(op: Builder, node: Any) -> Replacement:
    x, starts, ends = node.inputs[0], integers(node.inputs[1]), integers(node.inputs[2])
    if starts is None or ends is None or any(starts):
        return None
    axes = list(range(len(starts))) if operand(node, 3) is None else integers(node.inputs[3])
    steps = [1] if operand(node, 4) is None else integers(node.inputs[4])
    if axes is None or steps is None or set(steps) != {1}:
        return None
    sizes = dims(x) or []
    for axis, end in zip(axes, ends, strict=False):
        size = sizes[axis] if -len(sizes) <= axis < len(sizes) else None
        if end < (size if isinstance(size, int) else END):
            return None
    return x


def _concat(op: Builder, node: Any) -> Replacement:
    kept = [v for v in node.inputs if not (is_constant(v) and v.const_value.size == 0 and rank(v) == 1)]
    if len(node.inputs) == 1:
        return node.inputs[0]
    return op.again(*kept) if 0 < len(kept) < len(node.inputs) else None


def _squeeze(op: Builder, node: Any) -> Replacement:
    x = node.inputs[0]
    inner: Any = made_by(x, "Unsqueeze")
    axes = integers(operand(node, 1))
    return inner.inputs[0] if inner and axes and axes == integers(operand(inner, 1)) else None


def _unsqueeze(op: Builder, node: Any) -> Replacement:
    x, axes = node.inputs[0], integers(operand(node, 1))
    inner: Any = made_by(x, "Squeeze", "Unsqueeze")
    count = rank(x)
    if inner is None or axes is None or count is None:
        return None
    if inner.op_type == "Squeeze":
        return inner.inputs[0] if dims(inner.inputs[0]) == [1] * len(axes) and count == 0 else None
    if (earlier := integers(operand(inner, 1))) is None:
        return None
    added = {axis % (count + len(axes)) for axis in axes}
    kept = [axis for axis in range(count + len(axes)) if axis not in added]
    return op.again(inner.inputs[0], sorted([*added, *(kept[axis] for axis in earlier)]))


def _pad(op: Builder, node: Any) -> Replacement:
    pads = integers(operand(node, 1))
    return node.inputs[0] if pads is not None and not any(pads) else None


def _scatter_all_rows(op: Builder, node: Any) -> Replacement:
    """`x[:] = y` writes every row, in order."""
    data, indices, updates = node.inputs
    rows, sizes = constant(indices), dims(data)
    if rows is None or not sizes or attribute(node, "reduction", "none") != "none":
        return None
    in_order = rows.shape == (sizes[0], 1) and (rows[:, 0] == np.arange(len(rows))).all()
    return updates if in_order else None


def _dropout(op: Builder, node: Any) -> Replacement:
    mask_needed = any(map(is_used, node.outputs[1:]))
    idle = operand(node, 2) is None or [0] in (integers(node.inputs[2]), integers(node.inputs[1]))
    return node.inputs[0] if idle and not mask_needed else None


def _zero_bias(op: Builder, node: Any) -> Replacement:
    """The translator spells an absent bias as zeros."""
    bias = operand(node, 2)
    filler = made_by(bias, "Expand")
    if filler and is_constant(filler.inputs[1]):
        bias = filler.inputs[0]
    array = constant(bias)
    return op.again(*node.inputs[:2]) if array is not None and not array.any() else None


def _split_to_sequence(op: Builder, node: Any) -> Replacement:
    x, axis, split = node.inputs[0], attribute(node, "axis", 0), operand(node, 1)
    sizes, step = dims(x), 1 if split is None else constant(split)
    if step is None or sizes is None or not -len(sizes) <= axis < len(sizes) or op.inference.opset < 13:
        return None
    length = sizes[axis]
    if np.ndim(step):
        lengths = np.asarray(step).tolist()
    elif isinstance(length, int) and step > 0:
        lengths = [min(int(step), length - start) for start in range(0, length, int(step))]
    else:
        return None
    readers = [use.node for use in node.outputs[0].uses()]
    if not lengths or not all(made_by(reader.outputs[0], *SEQUENCE_READERS) for reader in readers):
        return None
    if len(lengths) > 1:
        parts = op.Split(x, lengths, axis=axis, outputs=len(lengths))
    else:
        parts = [x] if lengths == [length] else [op.Split(x, lengths, axis=axis)]
    if split is None and not attribute(node, "keepdims", 1):
        parts = [op.Squeeze(part, [axis]) for part in parts]
    return op.SequenceConstruct(*parts)


def _sequence_at(op: Builder, node: Any) -> Replacement:
    built, index = made_by(node.inputs[0], "SequenceConstruct"), integers(node.inputs[1])
    if built and index and -len(built.inputs) <= index[0] < len(built.inputs):
        return built.inputs[index[0]]
    return None


def _sequence_length(op: Builder, node: Any) -> Replacement:
    built = made_by(node.inputs[0], "SequenceConstruct")
    return op.constant(np.int64(len(built.inputs))) if built else None


def _concat_from_sequence(op: Builder, node: Any) -> Replacement:
    built, axis = made_by(node.inputs[0], "SequenceConstruct"), attribute(node, "axis")
    if built is None or op.inference.opset < 13:
        return None
    stack = attribute(node, "new_axis", 0)
    return op.Concat(*(op.Unsqueeze(part, [axis]) if stack else part for part in built.inputs), axis=axis)


SEQUENCE_READERS = ("SequenceAt", "SequenceLength", "ConcatFromSequence")

RULES: dict[str, Rule] = {
    "Abs": _abs,
    "Add": _neutral(-0.0, commutes=True),  # adding +0.0 turns -0.0 into +0.0
    "And": _neutral(1, commutes=True),
    "Cast": _cast,
    "CastLike": cast_like,
    "Concat": _concat,
    "ConcatFromSequence": _concat_from_sequence,
    "Conv": _zero_bias,
    "ConvTranspose": _zero_bias,
    "Div": _neutral(1, commutes=False),
    "Dropout": _dropout,
    "Expand": _expand,
    "Identity": _identity,
    "Mul": _neutral(1, commutes=True),
    "Not": _not,
    "Or": _neutral(0, commutes=True),
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterND": _scatter_all_rows,
    "SequenceAt": _sequence_at,
    "SequenceLength": _sequence_length,
    "Slice": _slice,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "Sub": _neutral(0.0, commutes=False),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
