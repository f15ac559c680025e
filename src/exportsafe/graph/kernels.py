"""Which dtypes each operator runs on, by ONNX's schemas and shipped copies of ONNX Runtime's registries."""

from __future__ import annotations

import functools
import json
from importlib import resources
from typing import Any

import onnx_ir as ir

from exportsafe.graph.values import HALVES, DType, attribute, schema_of, typed_slots

Binding = dict[str, ir.DataType]

# ONNX Runtime runs an operator that has no kernel through the standard's definition of it.
# These definitions hold up in float64, and the second group in any type.
_DEFINED_FOR_DOUBLE = frozenset(
    {"Bernoulli", "GroupNormalization", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
)
_DEFINED_FOR_ALL = frozenset({"CastLike", "CenterCropPad", "Constant", "SequenceMap"})
_MIXED_OPERANDS = frozenset({"If", "Loop", "Scan"})


@functools.cache
def _table(provider: str) -> dict[str, Any]:
    return json.loads(resources.files("exportsafe.graph").joinpath(f"{provider}_kernels.json").read_text())


def newest_opset() -> int:
    return _table("cpu")["newest_opset"]


def operators(provider: str) -> frozenset[str]:
    """Those that the provider, "cpu" or "cuda", has any kernel for."""
    return frozenset(_table(provider)["kernels"])


def exists(op_type: str, opset: int) -> bool:
    """Whether the CPU has a kernel of the operator's version in that opset, for any dtype."""
    schema = schema_of(op_type, opset)
    return schema is not None and bool(_registered("cpu", op_type, schema.since_version))


def binding(node: ir.Node, opset: int) -> Binding:
    """The dtype that each type variable of the node's schema stands for."""
    inputs, outputs = typed_slots(node, opset)
    bound: Binding = {}
    for slot, value in zip(inputs + outputs, (*node.inputs, *node.outputs), strict=True):
        if value is not None and isinstance(value.type, ir.TensorType) and "(" not in slot:
            bound.setdefault(slot, value.type.dtype)
    return bound


def runs(node: ir.Node, bound: Binding, opset: int, provider: str = "cpu") -> bool:
    """Whether this provider of ONNX Runtime would run the node with these dtypes."""
    if node.op_type in _MIXED_OPERANDS:
        return True
    return _has_kernel(provider, node.op_type, opset, tuple(bound.items())) and not _is_refused(node, bound)


def is_valid(op_type: str, bound: Binding, opset: int) -> bool:
    """Whether ONNX defines the operator for these dtypes."""
    schema = schema_of(op_type, opset)
    return schema is not None and all(
        f"tensor({bound[constraint.type_param_str].name.lower()})" in constraint.allowed_type_strs
        for constraint in schema.type_constraints
        if constraint.type_param_str in bound
    )


def _registered(provider: str, op_type: str, since: int) -> list[dict[str, str]]:
    return [
        types
        for first, last, types in _table(provider)["kernels"].get(op_type, ())
        if first == since or (last is not None and first <= since <= last)
    ]


@functools.cache
def _has_kernel(provider: str, op_type: str, opset: int, bound: tuple[tuple[str, ir.DataType], ...]) -> bool:
    schema = schema_of(op_type, opset)
    if schema is None or not is_valid(op_type, dict(bound), opset):
        return False
    names = {slot: dtype.name.lower() for slot, dtype in bound}
    kernels = _registered(provider, op_type, schema.since_version)
    # Any provider's nodes go to the CPU's kernel before their definition is considered.
    if kernels or _registered("cpu", op_type, schema.since_version):
        return any(
            all(names[slot] in types[slot].split() for slot in names.keys() & types.keys())
            for types in kernels
        )
    if op_type in _DEFINED_FOR_ALL:
        return True
    floats = {dtype for _, dtype in bound if dtype.is_floating_point()}
    usable = {DType.FLOAT, DType.DOUBLE} if op_type in _DEFINED_FOR_DOUBLE else {DType.FLOAT}
    defined: Any = schema
    return (defined.has_function or defined.has_context_dependent_function) and floats <= usable


def _is_refused(node: ir.Node, bound: Binding) -> bool:
    """Kernels that are registered for a dtype, and then raise or misbehave when they run."""
    dtype = bound.get("T")
    if node.op_type in ("ScatterElements", "ScatterND"):
        return attribute(node, "reduction", "none") != "none" and dtype in (*HALVES, DType.BOOL)
    if node.op_type in ("LSTM", "GRU"):
        return dtype == DType.DOUBLE
    return False
