"""Holds nodes to their schemas, so that no opset gets a node that it does not have."""

from __future__ import annotations

from typing import NoReturn

import onnx
import onnx_ir as ir

from exportsafe.graph.values import integers, schema_of, subgraphs, typed_slots


class OpsetError(ValueError):
    """The model cannot be said in the requested opset. `node` is what prevents it, if any one does."""

    def __init__(self, message: str, node: ir.Node | None = None) -> None:
        super().__init__(message)
        self.node = node


def refuse(node: ir.Node, target: int, reason: str) -> NoReturn:
    raise OpsetError(f"{node.op_type} cannot be written in opset {target}: {reason}", node)


def fixed(node: ir.Node, index: int, name: str, target: int) -> list[int]:
    """An input that is an attribute in the opset `target`."""
    numbers = integers(node.inputs[index])
    return refuse(node, target, f"its {name} must be constant there") if numbers is None else numbers


def form_fault(node: ir.Node, opset: int) -> str | None:
    """What onnx's checker has against a standard node's attributes, inputs and outputs."""
    if subgraphs(node):
        return None
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(ir.serde.serialize_node(node), context)
    except onnx.checker.ValidationError as error:
        return str(error).splitlines()[0].rstrip(".")
    return None


def type_fault(node: ir.Node, opset: int) -> str | None:
    """A type that the operator does not take in this opset, or two that it wants equal."""
    schema = schema_of(node.op_type, opset)
    if schema is None:
        return None
    allowed = {item.type_param_str: item.allowed_type_strs for item in schema.type_constraints}
    inputs, outputs = typed_slots(node, opset)
    bound: dict[str, str] = {}
    for slot, value in zip(inputs + outputs, (*node.inputs, *node.outputs), strict=True):
        if value is None or value.type is None:
            continue
        spelled = _spelled(value.type)
        if spelled not in allowed.get(slot, [slot]):
            return f"it takes no {spelled} there"
        if not subgraphs(node) and bound.setdefault(slot, spelled) != spelled:
            return f"it cannot mix {bound[slot]} and {spelled} there"
    return None


def _spelled(kind: ir.TypeProtocol) -> str:
    if isinstance(kind, (ir.SequenceType, ir.OptionalType)):
        return f"{'seq' if isinstance(kind, ir.SequenceType) else 'optional'}({_spelled(kind.elem_type)})"
    return f"tensor({str(kind.dtype).lower()})"
