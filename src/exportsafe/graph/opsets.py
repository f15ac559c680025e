"""Moves a model to another version of the standard operators, or says which node prevents it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from exportsafe.graph import early_opsets
from exportsafe.graph.editing import END, Builder, Replacement, Rule, apply, prepare, sweep
from exportsafe.graph.inference import Inference, entries, type_proto
from exportsafe.graph.kernels import newest_opset
from exportsafe.graph.simplifications import cast_like
from exportsafe.graph.tidying import tidy
from exportsafe.graph.validity import OpsetError, fixed, refuse
from exportsafe.graph.values import (
    HALVES,
    DType,
    attribute,
    dims,
    integers,
    never_empty,
    operand,
    opset_of,
    rank,
    schema_of,
    walk,
)

OLDEST_OPSET = 7
# The other passes do not know the forms that operators had before this, so they run first.
OLDEST_REWRITTEN_OPSET = 11
# Lower than the newest that onnx writes, so that older runtimes can open the file too.
_BASE_IR_VERSION = 10


def check_opset(version: int) -> None:
    newest = min(newest_opset(), onnx.defs.onnx_opset_version())
    if isinstance(version, bool) or not isinstance(version, int) or not OLDEST_OPSET <= version <= newest:
        raise OpsetError(f"opset_version must be an integer from {OLDEST_OPSET} to {newest}, not {version!r}")


def set_opset(model: ir.Model, version: int) -> None:
    """Converts the model in place. Run `legalize` afterwards: the kernels differ between opsets."""
    check_opset(version)
    source = opset_of(model)
    has_newer_nodes = any((node.version or 0) > source for node in walk(model.graph) if not node.domain)
    if version != source or has_newer_nodes:
        prepare(model)
        sweep(model.graph, Inference(source), lambda node: None)
        for node in list(walk(model.graph)):
            if not node.domain:
                convert(node, max(source, node.version or 0), version)  # a lowering may use a newer operator
        for node in walk(model.graph):
            if not node.domain:
                node.version = version
        model.opset_imports[""] = version
        tidy(model)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    model.ir_version = max(needed, _BASE_IR_VERSION if version >= 18 else 8)


def convert(node: ir.Node, source: int, target: int) -> None:
    """Rewrites one node written for the opset `source`."""
    old, new = schema_of(node.op_type, source), schema_of(node.op_type, target)
    if old is None or (new is not None and old.since_version == new.since_version):
        return
    if new is None:
        rule = _WRITTEN_OUT.get(node.op_type, functools.partial(_function_body, old))
        added = apply(rule, node, Inference(source))
        if added is None:
            refuse(node, target, "the operator does not exist there")
        for inner in added:
            convert(inner, source, target)
        return
    changes = [(v, rule) for (name, v), rule in _CHANGES.items() if name == node.op_type]
    for changed_in, rule in sorted(changes, key=lambda change: change[0], reverse=target < source):
        if min(source, target) < changed_in <= max(source, target):
            adapter = functools.partial(rule, target=target, upwards=target > source)
            helpers = apply(adapter, node, Inference(source))
            if helpers is not None:
                for inner in helpers:
                    convert(inner, source, target)
                return
    _fit_schema(node, old, new, target)


def _fit_schema(node: ir.Node, old: onnx.defs.OpSchema, new: onnx.defs.OpSchema, target: int) -> None:
    """Other changes only add types, or attributes and inputs whose defaults keep the earlier meaning."""
    for name, item in tuple(node.attributes.items()):
        if name not in new.attributes:
            default = old.attributes[name].default_value if name in old.attributes else None
            usual = ir.serde.deserialize_attribute(default).value if default and default.type else None
            if item.value != usual and not (name == "dilations" and set(item.value) == {1}):
                refuse(node, target, f"it has no attribute {name!r} there")
            del node.attributes[name]
        elif item.type == ir.AttributeType.STRING and target < _NEW_CHOICES.get((name, item.value), 0):
            refuse(node, target, f"it has no {name}={item.value!r} there")
    if any(value is not None for value in node.inputs[new.max_input :]):
        refuse(node, target, "it takes fewer inputs there")
    node.resize_inputs(min(len(node.inputs), new.max_input))


def _function_body(schema: Any, op: Builder, node: Any) -> Replacement:
    """The standard's own definition of the operator in terms of others."""
    version = op.inference.opset
    if schema.has_context_dependent_function and all(v is None or v.type for v in node.inputs):
        version = max(v for v in schema.context_dependent_function_opset_versions if v <= version)
        types = [(type_proto(v) if v else onnx.TypeProto()).SerializeToString() for v in node.inputs]
        call = ir.serde.serialize_node(node).SerializeToString()
        text = schema.get_context_dependent_function_with_opset_version(version, call, types)
    elif schema.has_function:
        text = schema.get_function_with_opset_version(version)
    else:
        return None
    body = onnx.FunctionProto.FromString(text)
    if not body.node or any(item.HasField("g") for inner in body.node for item in inner.attribute):
        return None
    given = {
        name: ir.serde.deserialize_attribute(a.default_value).value
        for name, a in schema.attributes.items()
        if a.default_value.type
    }
    given |= {name: item.value for name, item in node.attributes.items()}
    values = dict(zip(body.input, node.inputs, strict=False))
    for inner in body.node:
        settings = {
            a.name: given.get(a.ref_attr_name) if a.ref_attr_name else ir.serde.deserialize_attribute(a)
            for a in inner.attribute
        }
        results = op.emit(inner.op_type, *map(values.get, inner.input), outputs=len(inner.output), **settings)
        values.update(zip(inner.output, results if isinstance(results, list) else [results], strict=True))
    return [values.get(name) for name in body.output]


def _less_or_equal(strict: str, op: Builder, node: Any) -> Replacement:
    return op.Or(op.emit(strict, *node.inputs), op.Equal(*node.inputs))


def _trilu(op: Builder, node: Any) -> Replacement:
    x, zero, one = node.inputs[0], np.int64(0), np.int64(1)
    rows, columns = (op.Range(zero, op.Gather(op.Shape(x), np.int64(axis)), one) for axis in (-2, -1))
    offset, diagonal = op.Sub(columns, op.Unsqueeze(rows, [1])), operand(node, 1) or zero
    outside = op.emit("Less" if attribute(node, "upper", 1) else "Greater", offset, diagonal)
    return op.Where(outside, 0, x)


def _layer_normalization(op: Builder, node: Any) -> Replacement:
    """The standard's definition takes the variance as a difference of squares, which cancels."""
    x, axis, count = node.inputs[0], attribute(node, "axis", -1), rank(node.inputs[0])
    if x.dtype is None or (axis >= 0 and count is None):
        return None
    axes = list(range(axis if axis < 0 else axis - (count or 0), 0))
    wide = op.cast(x, DType.FLOAT if x.dtype in HALVES else x.dtype)

    def mean_of(value: ir.Value) -> ir.Value:
        return op.ReduceMean(value, axes) if op.inference.opset >= 18 else op.ReduceMean(value, axes=axes)

    mean = mean_of(wide)
    centred = op.Sub(wide, mean)
    deviation = op.Sqrt(op.Add(mean_of(op.Pow(centred, 2)), attribute(node, "epsilon", 1e-5)))
    y = op.Mul(op.Div(centred, deviation), op.cast(node.inputs[1], wide.dtype))
    if operand(node, 2) is not None:
        y = op.Add(y, op.cast(node.inputs[2], wide.dtype))
    results = (y, mean, op.Reciprocal(deviation))
    return [op.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=False)]


def _input_to_attribute(name: str, op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    """Axes, and the lengths of a split, used to be attributes."""
    if upwards:
        if name in node.attributes:
            node.resize_inputs(2)
            node.replace_input_with(1, op.constant(list(node.attributes.pop(name).value)))
        return None
    numbers = [] if operand(node, 1) is None else fixed(node, 1, name, target)
    if not numbers and node.op_type == "Unsqueeze" and name not in node.attributes:
        return node.inputs[0]
    if not numbers and attribute(node, "noop_with_empty_axes", 0):
        if node.op_type not in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd"):
            refuse(node, target, "it cannot reduce over no axes there")
        return node.inputs[0]
    node.attributes.pop("noop_with_empty_axes", None)
    node.resize_inputs(1)
    if numbers:
        node.attributes[name] = ir.AttrInt64s(name, numbers)
    return None


def _split_count(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    count, axis = len(node.outputs), attribute(node, "axis", 0)
    if upwards and operand(node, 1) is None and "split" not in node.attributes:
        node.attributes["num_outputs"] = ir.AttrInt64("num_outputs", count)
    if upwards or "num_outputs" not in node.attributes:
        return None
    length = op.Gather(op.Shape(node.inputs[0]), [axis])
    chunk = op.Div(op.Add(length, count - 1), count)
    lengths = op.Concat(*[chunk] * (count - 1), op.Sub(length, op.Mul(chunk, count - 1)), axis=0)
    return op.again(node.inputs[0], lengths, num_outputs=None)


def _shape_range(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    start, end = attribute(node, "start", 0), attribute(node, "end")
    if upwards or (start == 0 and end is None):
        return None
    return op.Slice(op.Shape(node.inputs[0]), [start], [END if end is None else end])


def _literal_zeros(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    """A zero in the shape used to mean "as the input", so an empty input gets zeros on every axis."""
    if upwards or not attribute(node, "allowzero", 0):
        return None
    (x, shape), sizes = node.inputs, entries(node.inputs[1])
    if sizes is None:
        refuse(node, target, "the rank of its result must be known there")
    if not never_empty(dims(x)) and not never_empty(sizes):
        column = op.Reshape(x, [-1] + [1] * (len(sizes) - 1))
        x = op.Expand(column, op.Mul(op.cast(op.Greater(op.Size(x), 0), shape.dtype), [1] * len(sizes)))
    return op.again(x, shape, allowzero=None)


def _softmax_axis(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    """The earlier operator flattens everything from its axis on, so the two agree on the last axis only."""
    x, axis = node.inputs[0], attribute(node, "axis", 1 if upwards else -1)
    count = rank(x)
    if axis == -1 or (count and axis == count - 1):
        node.attributes["axis"] = ir.AttrInt64("axis", -1)
        return None
    if upwards or not count:
        refuse(node, target, "its axis has another meaning there")
    order = list(range(count))
    order[axis], order[-1] = order[-1], order[axis]
    return op.Transpose(*op.again(op.Transpose(x, perm=order), axis=-1), perm=order)


def _pad_axes(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    axes, count = integers(operand(node, 3)), rank(node.inputs[0])
    if upwards or axes is None or count is None:
        return None
    axes, zero = [axis % count for axis in axes], 2 * len(axes)
    picks = [axes.index(i) + side if i in axes else zero for side in (0, len(axes)) for i in range(count)]
    return op.again(node.inputs[0], op.Gather(op.Concat(node.inputs[1], [0], axis=0), picks), node.inputs[2])


def _resize_operands(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    if not upwards:
        node.resize_inputs(max(3, len(node.inputs)))
        for index in (1, 2):
            node.replace_input_with(index, node.inputs[index] or op.constant(np.zeros(0, np.float32)))
    return None


def _dft_axis(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    if upwards:
        axis = attribute(node, "axis", 1)
        node.attributes.pop("axis", None)
        node.resize_inputs(3)
        node.replace_input_with(2, op.constant(np.int64(axis)))
        return None
    axis = -2 if operand(node, 2) is None else fixed(node, 2, "axis", target)[0]
    node.resize_inputs(2)
    node.attributes["axis"] = ir.AttrInt64("axis", axis + (rank(node.inputs[0]) or 0) if axis < 0 else axis)
    return None


def _grid_sample_mode(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    if not upwards and rank(node.inputs[0]) != 4:
        refuse(node, target, "it samples only images there")
    mode = attribute(node, "mode", "nearest")
    if mode != "nearest":
        node.attributes["mode"] = ir.AttrString("mode", ("" if upwards else "bi") + mode.removeprefix("bi"))
    return None


def _roi_alignment(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    name, earlier = "coordinate_transformation_mode", "output_half_pixel"
    if upwards:
        node.attributes[name] = ir.AttrString(name, earlier)
    elif attribute(node, name) == earlier:
        del node.attributes[name]
    else:
        refuse(node, target, "it cannot align to half pixels there")
    return None


def _group_normalization(op: Builder, node: Any, target: int, upwards: bool) -> Replacement:
    """Its scale is per group before opset 21 and per channel after; the definition covers both."""
    results = _function_body(schema_of(node.op_type, op.inference.opset), op, node)
    return results or refuse(node, target, "its scale has another meaning there")


_AXES = functools.partial(_input_to_attribute, "axes")
# The operators whose form or meaning changed, by the opset that changed them.
_CHANGES: dict[tuple[str, int], Callable[..., Replacement]] = {
    **early_opsets.CHANGES,
    **{(name, 18): _AXES for name in early_opsets.REDUCTIONS if name != "ReduceSum"},
    **{(name, 13): _AXES for name in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{(name, 13): _softmax_axis for name in ("Softmax", "LogSoftmax", "Hardmax")},
    ("Split", 13): functools.partial(_input_to_attribute, "split"),
    ("Resize", 13): _resize_operands,
    ("Reshape", 14): _literal_zeros,
    ("Shape", 15): _shape_range,
    ("RoiAlign", 16): _roi_alignment,
    ("Split", 18): _split_count,
    ("Pad", 18): _pad_axes,
    ("DFT", 20): _dft_axis,
    ("GridSample", 20): _grid_sample_mode,
    ("GroupNormalization", 21): _group_normalization,
}
_NEW_CHOICES = {
    ("reduction", "max"): 18,
    ("reduction", "min"): 18,
    ("mode", "wrap"): 19,
    ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}
_WRITTEN_OUT: dict[str, Rule] = {
    "CastLike": cast_like,
    "GreaterOrEqual": functools.partial(_less_or_equal, "Greater"),
    "LayerNormalization": _layer_normalization,
    "LessOrEqual": functools.partial(_less_or_equal, "Less"),
    "Resize": early_opsets.upsample,
    "Trilu": _trilu,
}
