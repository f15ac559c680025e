"""The forms that operators had before opset 11: attributes for constant inputs, and no negative axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.validity import fixed, refuse
from exportsafe.graph.values import DType, attribute, constant, dims, integers, operand, rank


def _from_the_front(node: Any, axes: Any, target: int) -> list[int]:
    count = rank(node.outputs[0] if node.op_type == "Unsqueeze" else node.inputs[0])
    if count is None and any(axis < 0 for axis in axes):
        refuse(node, target, "the rank of its input must be known there")
    return [axis + (count or 0) if axis < 0 else axis for axis in axes]


def _axes(op: Builder, node: Any, target: int) -> Replacement:
    if "axis" in node.attributes:
        (axis,) = _from_the_front(node, [attribute(node, "axis")], target)
        node.attributes["axis"] = ir.AttrInt64("axis", axis)
    if "axes" in node.attributes:
        axes = _from_the_front(node, attribute(node, "axes"), target)
        node.attributes["axes"] = ir.AttrInt64s("axes", sorted(axes))
    return None


def _as_float_attribute(value: ir.Value | None, default: float) -> float | None:
    """None if the value is not constant, or an attribute's float32 would round it."""
    array = np.array(default) if value is None else constant(value)
    if array is None:
        return None
    number = float(array.item())
    return number if float(np.float32(number)) == number else None


def _gather(op: Builder, node: Any, target: int) -> Replacement:
    _axes(op, node, target)
    (x, index), known = node.inputs, integers(node.inputs[1])
    if node.meta.get("wrapped") or (known is not None and min(known, default=0) >= 0):
        return None
    length = op.cast(op.Gather(op.Shape(x), np.int64(attribute(node, "axis", 0))), index.dtype)
    results = op.again(x, op.Add(index, op.Mul(op.cast(op.Less(index, 0), index.dtype), length)))
    op.nodes[-1].meta["wrapped"] = True
    return results


def _gemm(op: Builder, node: Any, target: int) -> Replacement:
    if operand(node, 2) is None:
        node.resize_inputs(3)
        node.replace_input_with(2, op.constant(0, node.inputs[0].dtype))
    return None


def _clip(op: Builder, node: Any, target: int) -> Replacement:
    x, low, high = (operand(node, index) for index in range(3))
    bounds = {"min": _as_float_attribute(low, -np.inf), "max": _as_float_attribute(high, np.inf)}
    if None in bounds.values():
        x = x if low is None else op.Max(x, low)
        return x if high is None else op.Min(x, high)
    node.resize_inputs(1)
    node.attributes.update({item.name: item for item in ir.convenience.convert_attributes(bounds)})
    return None


def _pad(op: Builder, node: Any, target: int) -> Replacement:
    pads, fill = fixed(node, 1, "pads", target), _as_float_attribute(operand(node, 2), 0.0)
    if fill is None:
        refuse(node, target, "it fills only with a constant float32 there")
    node.resize_inputs(1)
    node.attributes.update(pads=ir.AttrInt64s("pads", pads), value=ir.AttrFloat32("value", fill))
    return None


def _slice_axes(op: Builder, node: Any, target: int) -> Replacement:
    if operand(node, 3) is not None:
        axes = _from_the_front(node, fixed(node, 3, "axes", target), target)
        node.replace_input_with(3, op.constant(np.array(axes), node.inputs[3].dtype))
    return None


def _slice_attributes(op: Builder, node: Any, target: int) -> Replacement:
    if operand(node, 4) is not None and set(fixed(node, 4, "steps", target)) != {1}:
        refuse(node, target, "it has no steps there")
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        if operand(node, index) is not None:
            node.attributes[name] = ir.AttrInt64s(name, fixed(node, index, name, target))
    node.resize_inputs(1)
    return None


def _top_count(op: Builder, node: Any, target: int) -> Replacement:
    node.attributes["k"] = ir.AttrInt64("k", fixed(node, 1, "k", target)[0])
    node.resize_inputs(1)
    return None


def _depth_order(op: Builder, node: Any, target: int) -> Replacement:
    """Only the order DCR exists there, so the channels are put into it."""
    if attribute(node, "mode", "DCR") == "DCR":
        return None
    channels = (dims(node.inputs[0]) or [None, None])[1]
    if not isinstance(channels, int):
        refuse(node, target, "its channels must be fixed there")
    order = np.arange(channels, dtype=np.int64).reshape(-1, attribute(node, "blocksize") ** 2).T.flatten()
    return op.again(op.Gather(node.inputs[0], order, axis=1), mode=None)


def _scale(old: int | str | None, new: int | str | None) -> float:
    """0 where it is not known."""
    if old is not None and old == new:
        return 1
    return new / old if isinstance(old, int) and isinstance(new, int) and old else 0


def _whole_scales(node: Any, target: int) -> np.ndarray:
    """The early operators agree with the later ones where each pixel is repeated a whole number of times."""
    scales, before, after = constant(operand(node, 2)), dims(node.inputs[0]), dims(node.outputs[0])
    if (scales is None or not scales.size) and before and after:
        scales = np.array([_scale(old, new) for old, new in zip(before, after, strict=True)], np.float32)
    manner = [attribute(node, name) for name in ("coordinate_transformation_mode", "nearest_mode")]
    repeats = attribute(node, "mode", "nearest") == "nearest" and manner == ["asymmetric", "floor"]
    if not repeats or scales is None or not scales.size or (scales % 1).any() or scales.min() < 1:
        refuse(node, target, "it can only repeat each pixel a whole number of times there")
    return scales


def _resize(op: Builder, node: Any, target: int) -> Replacement:
    scales = op.constant(_whole_scales(node, target), DType.FLOAT)
    node.resize_inputs(2)
    node.replace_input_with(1, scales)
    node.attributes.clear()
    return None


def upsample(op: Builder, node: Any) -> Replacement:
    """Resize's name in opset 9."""
    return op.Upsample(node.inputs[0], _whole_scales(node, 9))


def _same_shapes(op: Builder, node: Any, target: int) -> Replacement:
    first = dims(node.inputs[0])
    if first is None or None in first or any(dims(value) != first for value in node.inputs):
        refuse(node, target, "it does not broadcast there")
    return None


def _other_meaning(op: Builder, node: Any, target: int) -> Replacement:
    refuse(node, target, "it has another meaning there")


def _downwards(
    rule: Callable[..., Replacement], op: Builder, node: Any, target: int, upwards: bool
) -> Replacement:
    return _other_meaning(op, node, target) if upwards else rule(op, node, target)


_REDUCED_BY = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
REDUCTIONS = [f"Reduce{name}" for name in _REDUCED_BY]
_WITH_AXES = ("ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Hardmax", "LogSoftmax", "Softmax")
_WITH_AXES_TOO = ("Split", "Squeeze", "TopK", "Unsqueeze", *REDUCTIONS)
_RULES = {
    **{(name, 11): _axes for name in (*_WITH_AXES, *_WITH_AXES_TOO)},
    **{(name, 11): _other_meaning for name in ("If", "Loop", "OneHot", "Scan")},
    **{(name, 8): _same_shapes for name in ("Max", "Mean", "Min", "Sum")},
    ("Clip", 11): _clip,
    ("DepthToSpace", 11): _depth_order,
    ("Gather", 11): _gather,
    ("Gemm", 11): _gemm,
    ("Pad", 11): _pad,
    ("Resize", 11): _resize,
    ("Slice", 11): _slice_axes,
    ("Slice", 10): _slice_attributes,
    ("TopK", 10): _top_count,
}
# By the operator and the opset that changed it.
CHANGES = {change: functools.partial(_downwards, rule) for change, rule in _RULES.items()}
