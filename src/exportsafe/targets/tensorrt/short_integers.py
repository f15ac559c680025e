"""Holds short and unsigned integers in int32 or int64, where they wrap around as they did before."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, forward_output
from exportsafe.graph.values import DType, attribute, constant, is_constant, literal, made_by, walk
from exportsafe.targets.tensorrt.bits import UNSIGNED
from exportsafe.targets.tensorrt.rewriting import annotated_nodes, builder_at, rewrite

_HELD_IN = {
    DType.INT8: DType.INT32,
    DType.UINT8: DType.INT32,
    DType.INT16: DType.INT32,
    DType.UINT16: DType.INT32,
    DType.UINT32: DType.INT64,
    DType.UINT64: DType.INT64,
}
_MOVERS = frozenset(
    [
        "Concat",
        "Constant",
        "ConstantOfShape",
        "DepthToSpace",
        "Expand",
        "Flatten",
        "Gather",
        "GatherElements",
        "GatherND",
        "Identity",
        "If",
        "Loop",
        "Pad",
        "Reshape",
        "Slice",
        "SpaceToDepth",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Trilu",
        "Unsqueeze",
        "Where",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    ]
)
_STAY_IN_RANGE = _MOVERS | {"Clip", "Max", "MaxPool", "Min", "Mod", "Relu", "Resize", "Sign", "TopK"}
_SIGN_BLIND = _MOVERS | {"Add", "BitShift", "BitwiseNot", "Equal", "Mul", "Shape", "Size", "Sub"}
_QUANTIZERS = ("DequantizeLinear", "QuantizeLinear")


def widen_short_integers(model: ir.Model) -> list[str]:
    """The graph's own inputs and outputs keep their dtypes, as do the operands of quantizers."""
    graph = model.graph
    nodes = [node for node in annotated_nodes(model) if node.op_type not in _QUANTIZERS]
    for node in walk(graph):
        if node.op_type in _QUANTIZERS:
            _keep_constant_operands(node)
    held = dict(_HELD_IN)
    if any(map(_reads_sign_of_uint64, nodes)):
        del held[DType.UINT64]  # no type can hold it, so it is refused
    computed = [value for node in nodes for value in node.outputs]
    computed += [value for inner in graph.subgraphs() for value in inner.inputs]
    short = {value: value.dtype for value in computed if value.dtype in held}

    for output in [value for value in graph.outputs if value in short]:
        cast = forward_output(graph, output, output)
        cast.op_type, output.name = "Cast", None
        cast.attributes.add(ir.AttrInt64("to", short[output]))
        cast.meta["location"] = next(node for node in nodes if output in node.outputs).meta.get("location")
        graph.append(cast)
    sources = {node: node.inputs[0].dtype for node in nodes if node.op_type == "Cast"}
    for node in nodes:
        node.meta[UNSIGNED] = any(value.dtype == DType.UINT64 for value in node.outputs)
        _widen_stored_operands(node, short, held)
    for value, dtype in short.items():
        is_list = isinstance(value.type, ir.SequenceType)
        value.type = ir.SequenceType(ir.TensorType(held[dtype])) if is_list else ir.TensorType(held[dtype])
        value.const_value = None
    for node in nodes:
        if node.outputs[0] in short:
            dtype = short[node.outputs[0]]
            _widen_attributes(node, dtype)
            rule = (
                functools.partial(_cast, sources[node], dtype)
                if node.op_type == "Cast"
                else functools.partial(_keep_in_range, dtype)
            )
            rewrite(model, rule, node)
    return []


def _keep_constant_operands(quantizer: Any) -> None:
    """Takes them from the nodes that make them, which are about to be widened."""
    for index, value in enumerate(quantizer.inputs):
        if is_constant(value) and value.producer() and not made_by(value, *_QUANTIZERS):
            quantizer.replace_input_with(index, literal(value.const_value))


def _reads_sign_of_uint64(node: Any) -> bool:
    if node.op_type == "Cast":
        ends = (node.inputs[0].dtype, node.outputs[0].dtype)
        return DType.UINT64 in ends and any(end is None or end.is_floating_point() for end in ends)
    return node.op_type not in _SIGN_BLIND and any(x and x.dtype == DType.UINT64 for x in node.inputs)


def _widen_stored_operands(node: Any, short: dict[Any, Any], held: dict[Any, Any]) -> None:
    """Inputs and weights stay as they are stored, and are cast where they are read."""
    for index, value in enumerate(node.inputs):
        if value is None or value in short or value.dtype not in held:
            continue
        op, dtype = builder_at(node), held[value.dtype]
        if not is_constant(value):
            wide = value if node.op_type in ("Cast", "Shape", "Size") else op.cast(value, dtype)
        elif value.dtype.bitwidth > 8 or constant(value) is not None:
            wide = literal(value.const_value.numpy().astype(dtype.numpy()))
        elif value.dtype == DType.INT8:  # nothing else may read an int8 weight
            wide = op.cast(op.DequantizeLinear(value, np.float32(1)), dtype)
        else:
            wide = op.cast(value, dtype)
        node.graph.insert_before(node, op.nodes)
        node.replace_input_with(index, wide)


def _widen_attributes(node: ir.Node, dtype: ir.DataType) -> None:
    wide = _HELD_IN[dtype]
    if "dtype" in node.attributes:
        node.attributes["dtype"] = ir.AttrInt64("dtype", wide)
    if (tensor := attribute(node, "value")) is not None:
        node.attributes["value"] = ir.AttrTensor("value", ir.Tensor(tensor.numpy().astype(wide.numpy())))


def _wrap(op: Builder, x: ir.Value, dtype: ir.DataType) -> ir.Value:
    if dtype == DType.UINT64:
        return x
    count = 2**dtype.bitwidth
    return op.Sub(op.Mod(op.Add(x, count // 2), count), count // 2) if dtype.is_signed() else op.Mod(x, count)


def _cast(source: Any, dtype: ir.DataType, op: Builder, node: Any) -> Replacement:
    x, wide = node.inputs[0], _HELD_IN[dtype]
    if source == DType.BOOL or (source.is_integer() and dtype.min <= source.min and source.max <= dtype.max):
        return op.cast(x, wide)
    through = wide if source.is_integer() and _HELD_IN.get(source, source) == DType.INT32 else DType.INT64
    return op.cast(_wrap(op, op.cast(x, through), dtype), wide)


def _keep_in_range(dtype: ir.DataType, op: Builder, node: Any) -> Replacement:
    is_tensor = isinstance(node.outputs[0].type, ir.TensorType)
    if node.op_type in _STAY_IN_RANGE or not is_tensor or dtype == DType.UINT64:
        return None
    if node.op_type.startswith("Scatter") and attribute(node, "reduction", "none") == "none":
        return None
    first, *rest = op.again(*node.inputs)
    first.type = node.outputs[0].type
    if node.op_type in ("ReduceMax", "ReduceMin"):  # of nothing, they give the end of the wide range
        return op.Clip(first, dtype.min, dtype.max)
    return [_wrap(op, first, dtype), *rest]
