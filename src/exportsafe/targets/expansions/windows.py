"""Convolution, pooling and nearest resizing in any dtype, by gathering the windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, operand, rank


class Geometry:
    """The strides, dilations and pads of a node over `count` spatial axes."""

    def __init__(self, node: ir.Node, count: int) -> None:
        self.count = count
        self.strides = list(attribute(node, "strides", [1] * count))
        self.dilations = list(attribute(node, "dilations", [1] * count))
        pads = list(attribute(node, "pads", [0] * 2 * count))
        self.before, self.after = pads[:count], pads[count:]
        self.ceil = bool(attribute(node, "ceil_mode", 0))
        self.taps = list(range(2, 2 + 2 * count, 2))

    @classmethod
    def of(cls, node: ir.Node) -> Geometry | None:
        count = (
            len(attribute(node, "kernel_shape", ()))
            or (rank(node.inputs[0]) or rank(operand(node, 1)) or 2) - 2
        )
        explicit = attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
        return cls(node, count) if count and explicit and "output_shape" not in node.attributes else None

    def windows(self, op: Builder, x: ir.Value, kernel: Sequence[Any], fill: Any, beyond: Any) -> ir.Value:
        """[N, C, tap, position, tap, position...]. `beyond` fills what ceil mode reads past the pads."""
        lengths = op.Shape(x)
        x = op.Pad(x, [0, 0, *self.before, 0, 0, *self.after], fill)
        if self.ceil:
            x = op.Pad(x, [0] * (self.count + 4) + [stride - 1 for stride in self.strides], beyond)
        padded, zero = op.Shape(x), np.int64(0)
        for axis in reversed(range(self.count)):
            position, dilation = np.int64(axis + 2), self.dilations[axis]
            reach = op.Mul(op.Sub(op.Identity(kernel[axis]), 1), dilation)
            limit = op.Sub(op.Gather(padded, position), reach)
            if self.ceil:  # no window starts in the trailing pad
                limit = op.Min(limit, op.Add(op.Gather(lengths, position), self.before[axis]))
            starts, taps = (
                op.Range(zero, limit, self.strides[axis]),
                op.Range(zero, op.Add(reach, 1), dilation),
            )
            x = op.Gather(x, op.Add(op.Unsqueeze(taps, [1]), starts), axis=axis + 2)
        return x


def _add_bias(op: Builder, y: ir.Value, bias: ir.Value | None, count: int) -> ir.Value:
    return y if bias is None else op.Add(y, op.Unsqueeze(bias, list(range(1, count + 1))))


def _convolve(op: Builder, x: ir.Value, weight: ir.Value, geometry: Geometry, groups: int) -> ir.Value:
    kernel = [op.Gather(op.Shape(weight), np.int64(axis + 2)) for axis in range(geometry.count)]
    windows = geometry.windows(op, x, kernel, 0, 0)
    windows = op.Transpose(windows, perm=[0, 1, *geometry.taps, *(axis + 1 for axis in geometry.taps)])
    batch, positions = op.Shape(x, end=1), op.Shape(windows, start=2 + geometry.count)
    depth = op.ReduceProd(op.Shape(weight, start=1))
    columns = op.Reshape(
        windows, op.Concat(batch, [groups], depth, op.ReduceProd(positions), axis=0), allowzero=1
    )
    product = op.MatMul(op.Reshape(weight, op.Concat([groups, -1], depth, axis=0)), columns)
    return op.Reshape(product, op.Concat(batch, op.Shape(weight, end=1), positions, axis=0), allowzero=1)


def _conv(op: Builder, node: Any) -> Replacement:
    if (geometry := Geometry.of(node)) is None:
        return None
    y = _convolve(op, node.inputs[0], node.inputs[1], geometry, attribute(node, "group", 1))
    return _add_bias(op, y, operand(node, 2), geometry.count)


def _conv_transpose(op: Builder, node: Any) -> Replacement:
    """A convolution with the mirrored kernel, over the input spread out with zeros."""
    if (geometry := Geometry.of(node)) is None:
        return None
    (x, weight), count, groups = node.inputs[:2], geometry.count, attribute(node, "group", 1)
    strides, spatial = geometry.strides, list(range(2, count + 2))
    gaps = [0, 0, *(n for stride in strides for n in (0, stride - 1))]
    spread = op.Pad(op.Unsqueeze(x, [axis + 1 for axis in geometry.taps]), [0] * len(gaps) + gaps)
    spread = op.Reshape(spread, op.Mul(op.Shape(x), [1, 1, *strides]), allowzero=1)

    kernel = op.Shape(weight, start=2)
    reach = op.Mul(op.Sub(kernel, 1), geometry.dilations)
    extra = list(attribute(node, "output_padding", [0] * count))
    spread = op.Pad(spread, op.Concat([0, 0], reach, [0, 0], op.Add(reach, extra), axis=0))
    ends = [-(pad + stride - 1) or END for pad, stride in zip(geometry.after, strides, strict=True)]
    spread = op.Slice(spread, geometry.before, ends, spatial)

    grouped = op.Reshape(weight, op.Concat([groups, -1], op.Shape(weight, start=1), axis=0))
    swapped = op.Transpose(grouped, perm=[0, 2, 1, *range(3, count + 3)])
    swapped = op.Reshape(swapped, op.Concat([-1], op.Shape(swapped, start=2), axis=0))
    mirrored = op.Slice(swapped, [-1] * count, [-END] * count, spatial, [-1] * count)
    geometry.strides, geometry.before, geometry.after = [1] * count, [0] * count, [0] * count
    return _add_bias(op, _convolve(op, spread, mirrored, geometry, groups), operand(node, 2), count)


def _average_pool(op: Builder, node: Any) -> Replacement:
    if (geometry := Geometry.of(node)) is None:
        return None
    x, kernel = node.inputs[0], [np.int64(size) for size in attribute(node, "kernel_shape")]
    ones = op.Expand(op.constant(1, x.dtype), op.Concat([1, 1], op.Shape(x, start=2), axis=0))
    counted = geometry.windows(op, ones, kernel, attribute(node, "count_include_pad", 0), 0)
    totals = op.ReduceSum(geometry.windows(op, x, kernel, 0, 0), geometry.taps, keepdims=0)
    return op.Div(totals, op.ReduceSum(counted, geometry.taps, keepdims=0))


def _max_pool(op: Builder, node: Any) -> Replacement:
    x, geometry = node.inputs[0], Geometry.of(node)
    if geometry is None or x.dtype != DType.INT64 or attribute(node, "storage_order", 0):
        return None
    kernel, lowest = [np.int64(size) for size in attribute(node, "kernel_shape")], x.dtype.min
    windows = geometry.windows(op, x, kernel, lowest, lowest)
    largest = op.ReduceMax(windows, geometry.taps)
    results = [op.Squeeze(largest, geometry.taps)]
    if len(node.outputs) > 1:
        places = geometry.windows(op, _positions(op, x, DType.INT64), kernel, END, END)
        results.append(
            op.ReduceMin(op.Where(op.Equal(windows, largest), places, END), geometry.taps, keepdims=0)
        )
    return results


def _positions(op: Builder, x: ir.Value, dtype: ir.DataType) -> ir.Value:
    return op.Reshape(op.Range(0, op.cast(op.Size(x), dtype), 1), op.Shape(x), allowzero=1)


def _resize(op: Builder, node: Any) -> Replacement:
    """Nearest resizing only moves values, so it can move their positions instead."""
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if attribute(node, "mode", "nearest") != "nearest" or crops:
        return None
    x = node.inputs[0]
    return op.Gather(op.Reshape(x, [-1]), *op.again(_positions(op, x, DType.INT32), *node.inputs[1:]))


EXPANSIONS: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "Resize": _resize,
}
