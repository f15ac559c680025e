"""All that a rule needs beyond plain PyTorch. exportsafe's own rules are written with these names."""

from exportsafe.errors import ExportError
from exportsafe.rules.pattern import Pattern, Recipe, Tier
from exportsafe.tracing.aten.rules import decline, operator_name
from exportsafe.tracing.primitives import (
    assume,
    broadcast,
    check,
    cond,
    constant_value,
    for_loop,
    is_static,
    known,
    new_size,
    note,
    onnx_op,
    onnx_outputs,
    opset,
    produced_by,
    result_shapes,
    same_value,
    target,
    while_loop,
)

__all__ = [
    "ExportError",
    "Pattern",
    "Recipe",
    "Tier",
    "assume",
    "broadcast",
    "check",
    "cond",
    "constant_value",
    "decline",
    "for_loop",
    "is_static",
    "known",
    "new_size",
    "note",
    "onnx_op",
    "onnx_outputs",
    "operator_name",
    "opset",
    "produced_by",
    "result_shapes",
    "same_value",
    "target",
    "while_loop",
]
