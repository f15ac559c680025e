"""Other forms of the operators that TensorRT lacks, or lacks with these dtypes or attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, dims, integers, never_empty, operand, rank
from exportsafe.targets.expansions.windows import Geometry
from exportsafe.targets.tensorrt import bits

_COMBINERS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_FLAG_COMBINERS = {"add": "Or", "mul": "And", "max": "Or", "min": "And"}


def _fold(op: Builder, count: ir.Value, start: ir.Value, step: Callable[..., ir.Value]) -> ir.Value:
    """A loop of `count` rounds. `step(op, state, [round])` gives the new state, of the same shape."""
    body = Builder(op.origin, op.inference)
    number, go_on = (ir.Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (DType.INT64, DType.BOOL))
    state = ir.Value(type=start.type, shape=start.shape)
    results = [body.Identity(go_on), step(body, state, body.Unsqueeze(number, [0]))]
    graph = ir.Graph([number, go_on, state], results, nodes=body.nodes, name="body")
    return op.Loop(count, np.True_, start, body=graph)


def _combiner(node: Any) -> str | None:
    table = _FLAG_COMBINERS if node.inputs[0].dtype == DType.BOOL else _COMBINERS
    return table.get(attribute(node, "reduction", "none"))


def _never_empty(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """The builder crashes on a loop that could read from an empty tensor, even in no round."""
    sizes = dims(x)
    return x if sizes and never_empty([sizes[axis]]) else op.Pad(x, [0, 1], None, [axis])


def _scatter_elements(op: Builder, node: Any) -> Replacement:
    """Updates at one position along the axis never collide, so each such slice is a plain scatter."""
    (data, indices, updates), axis, combine = node.inputs, attribute(node, "axis", 0), _combiner(node)
    if combine is None:
        return None

    sources = [_never_empty(op, x, axis) for x in (indices, updates)]

    def step(body: Builder, total: ir.Value, position: ir.Value) -> ir.Value:
        places, new = (body.Gather(x, position, axis=axis) for x in sources)
        merged = body.emit(combine, body.GatherElements(total, places, axis=axis), new)
        return body.ScatterElements(total, places, merged, axis=axis)

    return _fold(op, op.Gather(op.Shape(indices), np.int64(axis)), data, step)


def _scatter_nd(op: Builder, node: Any) -> Replacement:
    (data, indices, updates), combine = node.inputs, _combiner(node)
    depth = (dims(indices) or [None])[-1]
    if combine is None or not isinstance(depth, int):
        return None
    rows = op.Reshape(indices, [-1, depth])
    count = op.Shape(rows, end=1)
    blocks = op.Reshape(updates, op.Concat(count, op.Shape(data, start=depth), axis=0), allowzero=1)
    rows, blocks = (_never_empty(op, x, 0) for x in (rows, blocks))

    def step(body: Builder, total: ir.Value, position: ir.Value) -> ir.Value:
        place = body.Gather(rows, position)
        merged = body.emit(combine, body.GatherND(total, place), body.Gather(blocks, position))
        return body.ScatterND(total, place, merged)

    return _fold(op, op.Squeeze(count, [0]), data, step)


def _integer_matmul(op: Builder, node: Any) -> Replacement:
    a, b = node.inputs
    if not a.dtype.is_integer() or None in (rank(a), rank(b)):
        return None
    if rank(b) == 1:
        terms, axis = op.Mul(a, b), -1
    else:
        terms, axis = op.Mul(op.Unsqueeze(a, [-1]), b if rank(a) == 1 else op.Unsqueeze(b, [-3])), -2
    return (
        bits.plain_sum(op, terms, axis) if a.dtype == DType.INT32 else op.ReduceSum(terms, [axis], keepdims=0)
    )


def _max_pool(op: Builder, node: Any) -> Replacement:
    """With dilations or with indices, by gathering the windows."""
    x, geometry = node.inputs[0], Geometry.of(node)
    if geometry is None or attribute(node, "storage_order", 0):
        return None
    kernel = [np.int64(size) for size in attribute(node, "kernel_shape")]
    lowest = -math.inf if x.dtype.is_floating_point() else x.dtype.min
    windows = geometry.windows(op, x, kernel, lowest, lowest)
    largest = op.ReduceMax(windows, geometry.taps)
    positions = op.Reshape(op.Range(0, op.Size(x), 1), op.Shape(x), allowzero=1)
    places = geometry.windows(op, positions, kernel, END, END)
    first = op.ReduceMin(op.Where(op.Less(windows, largest), END, places), geometry.taps, keepdims=0)
    return [op.Squeeze(largest, geometry.taps), first]


def _eye_like(op: Builder, node: Any) -> Replacement:
    rows, columns = (op.Range(0, op.Gather(op.Shape(node.inputs[0]), np.int64(axis)), 1) for axis in (0, 1))
    on_diagonal = op.Equal(op.Unsqueeze(op.Add(rows, attribute(node, "k", 0)), [1]), columns)
    return op.cast(on_diagonal, node.outputs[0].dtype)


def _layer_normalization(op: Builder, node: Any) -> Replacement:
    """The mean and the reciprocal deviation, which TensorRT does not hand out."""
    x = node.inputs[0]
    if len(node.outputs) == 1 or x.shape is None:
        return None
    axes = list(range(attribute(node, "axis", -1) % len(x.shape), len(x.shape)))
    wide = op.cast(x, DType(attribute(node, "stash_type", DType.FLOAT)))
    mean = op.ReduceMean(wide, axes)
    centred = op.Sub(wide, mean)
    variance = op.Add(op.ReduceMean(op.Mul(centred, centred), axes), attribute(node, "epsilon", 1e-5))
    return [op.LayerNormalization(*node.inputs, **node.attributes), mean, op.Reciprocal(op.Sqrt(variance))]


def _col2im(op: Builder, node: Any) -> Replacement:
    """Axis by axis, each pixel gathers and sums the taps that fall on it."""
    (x, image, _), block = node.inputs, integers(node.inputs[2])
    if block is None:
        return None
    count = len(block)
    strides, dilations = (list(attribute(node, name, [1] * count)) for name in ("strides", "dilations"))
    pads = list(attribute(node, "pads", [0] * 2 * count))
    slack = [pads[i] + pads[i + count] - dilations[i] * (block[i] - 1) - 1 for i in range(count)]
    windows = op.Add(op.Div(op.Add(image, slack), strides), 1)
    leading = op.Div(op.Shape(x, end=2), [1, math.prod(block)])
    x = op.Reshape(x, op.Concat(leading, block, windows, axis=0), allowzero=1)
    x = op.Transpose(x, perm=[0, 1, *(2 + i + part for i in range(count) for part in (0, count))])
    x = op.Reshape(x, op.Concat(leading, op.Mul(windows, block), axis=0), allowzero=1)
    for i in range(count):
        length, taps = op.Gather(windows, np.int64(i)), np.arange(block[i], dtype=np.int64)[:, None]
        offset = op.Add(op.Range(0, op.Gather(image, np.int64(i)), 1), pads[i] - taps * dilations[i])
        window = op.Div(offset, strides[i])
        is_inside = op.And(op.GreaterOrEqual(offset, 0), op.Less(window, length))
        is_hit = op.And(is_inside, op.Equal(op.Mul(window, strides[i]), offset))
        # Position 0 is a zero in front, for the taps that miss.
        places = op.Where(is_hit, op.Add(op.Add(window, 1), op.Mul(length, taps)), 0)
        padded = op.Pad(x, [1, 0], None, [2 + i])
        x = op.ReduceSum(op.Gather(padded, places, axis=2 + i), [2 + i], keepdims=0)
    return x


def _resize_integers(op: Builder, node: Any) -> Replacement:
    """Nearest resizing picks along each axis apart, so it can resize that axis's positions instead."""
    x, scales, sizes = node.inputs[0], operand(node, 2), operand(node, 3)
    is_nearest = attribute(node, "mode", "nearest") == "nearest" and operand(node, 1) is None
    if x.dtype.is_floating_point() or not is_nearest or x.shape is None:
        return None
    for entry, axis in enumerate(attribute(node, "axes", range(len(x.shape)))):
        positions = op.cast(op.Range(0, op.Gather(op.Shape(x), np.int64(axis)), 1), DType.FLOAT)
        extent = [None if given is None else op.Gather(given, [entry]) for given in (scales, sizes)]
        (picks,) = op.again(positions, None, *extent, axes=None)
        x = op.Gather(x, op.cast(picks, DType.INT64), axis=axis)
    return x


def _class_loss(op: Builder, node: Any) -> Replacement:
    (logs, target), weight = node.inputs[:2], operand(node, 2)
    if node.op_type == "SoftmaxCrossEntropyLoss":
        logs = op.LogSoftmax(logs, axis=1)
    counts = op.Not(op.Equal(target, attribute(node, "ignore_index", target.dtype.min)))
    classes = op.Where(counts, target, op.constant(0, target.dtype))
    picked = op.Squeeze(op.GatherElements(logs, op.Unsqueeze(classes, [1]), axis=1), [1])
    weights = op.cast(counts, logs.dtype)
    if weight is not None:
        weights = op.Mul(weights, op.Gather(weight, classes))
    losses = op.Where(counts, op.Neg(op.Mul(picked, weights)), op.constant(0, logs.dtype))
    reduction = attribute(node, "reduction", "mean")
    if reduction != "none":
        losses = op.ReduceSum(losses, keepdims=0)
    if reduction == "mean":
        losses = op.Div(losses, op.ReduceSum(weights, keepdims=0))
    node.outputs[0].shape = losses.shape  # torch's own inference gives the loss of an empty batch a dimension
    return [losses, logs]


EXPANSIONS: dict[str, Rule] = {
    **bits.EXPANSIONS,
    "Col2Im": _col2im,
    "EyeLike": _eye_like,
    "LayerNormalization": _layer_normalization,
    "MatMul": _integer_matmul,
    "MaxPool": _max_pool,
    "NegativeLogLikelihoodLoss": _class_loss,
    "Resize": _resize_integers,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "SoftmaxCrossEntropyLoss": _class_loss,
}
