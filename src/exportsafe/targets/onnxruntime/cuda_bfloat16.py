"""Keeps convolutions in bfloat16, which ONNX allows only from opset 22."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.editing import END, Builder, Replacement, apply, sweep
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, attribute, dims, operand, opset_of, walk
from exportsafe.targets.expansions.windows import Geometry

_OPSET = 22


def _convolves(node: ir.Node, *op_types: str) -> bool:
    return node.op_type in op_types and getattr(operand(node, 1), "dtype", None) == DType.BFLOAT16


def best_opset(model: ir.Model, usual: int) -> int:
    """Some operators lose their kernels in the later opset, and then the usual one is better."""
    operators = {node.op_type for node in walk(model.graph)}
    if not any(_convolves(node, "Conv", "ConvTranspose") for node in walk(model.graph)):
        return usual
    is_lost = any(kernels.exists(name, usual) and not kernels.exists(name, _OPSET) for name in operators)
    return usual if is_lost else max(usual, _OPSET)


def convolve_by_phase(model: ir.Model) -> list[str]:
    """The provider has a bfloat16 Conv, but no ConvTranspose."""
    inference = Inference(opset_of(model))

    def visit(node: ir.Node) -> None:
        if _convolves(node, "ConvTranspose"):
            apply(_by_phase, node, inference)

    if inference.opset >= _OPSET:
        sweep(model.graph, inference, visit)
    return []


def _by_phase(op: Builder, node: Any) -> Replacement:
    """Each position within a stride is a channel of a plain convolution, and the channels are interleaved."""
    (x, weight), bias, geometry = node.inputs[:2], operand(node, 2), Geometry.of(node)
    sizes: Any = dims(weight)
    if geometry is None or weight.shape is None or not weight.shape.is_static():
        return None
    count, strides, groups = geometry.count, geometry.strides, attribute(node, "group", 1)
    extra = attribute(node, "output_padding", [0] * count)
    cuts = [after - more for after, more in zip(geometry.after, extra, strict=True)]
    is_whole = all(size % stride == 0 for size, stride in zip(sizes[2:], strides, strict=True))
    if not is_whole or min(cuts) < 0 or set(geometry.dilations) != {1}:
        return None
    taps = [size // stride for size, stride in zip(sizes[2:], strides, strict=True)]
    channels, phases, spatial = groups * sizes[1], math.prod(strides), list(range(2, 2 + count))

    pairs = [n for pair in zip(taps, strides, strict=True) for n in pair]
    split = op.Reshape(weight, [groups, sizes[0] // groups, sizes[1], *pairs])
    order = [0, 2, *range(4, 4 + 2 * count, 2), 1, *range(3, 3 + 2 * count, 2)]
    kernel = op.Reshape(op.Transpose(split, perm=order), [channels * phases, sizes[0] // groups, *taps])
    mirrored = op.Slice(kernel, [-1] * count, [-END] * count, spatial, [-1] * count)
    biases = [] if bias is None else [op.Gather(bias, [i // phases for i in range(channels * phases)])]
    y = op.Conv(x, mirrored, *biases, group=groups, pads=[n - 1 for n in taps] * 2)

    lengths = op.Shape(y, start=2)
    y = op.Reshape(y, op.Concat([0, channels, *strides], lengths, axis=0))
    y = op.Transpose(y, perm=[0, 1, *(axis + shift for axis in spatial for shift in (count, 0))])
    y = op.Reshape(y, op.Concat([0, channels], op.Mul(lengths, strides), axis=0))
    return op.Slice(y, geometry.before, [-cut or END for cut in cuts], spatial)
