"""All that a rule needs beyond plain PyTorch. exportsafe's own rules are written with these names."""

from exportsafe.errors import ExportError
from exportsafe.rules.pattern import Pattern, Recipe, Tier
from exportsafe.tracing.aten.rules import called_operator, decline, operator_name
from exportsafe.tracing.aten.views import wrap_dim
from exportsafe.tracing.aten.weights import rearranged
from exportsafe.tracing.control.segments import has_segment as has_run_time_length
from exportsafe.tracing.core.program import Integer, Number, argument_leaves, map_arguments
from exportsafe.tracing.core.tensors import known_data
from exportsafe.tracing.functions.lists import build_tensor, concatenate
from exportsafe.tracing.functions.lists import computed as computed_list
from exportsafe.tracing.primitives import (
    assume,
    assumes_finite,
    broadcast,
    capabilities,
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
    recall,
    remember,
    result_shapes,
    same_value,
    target,
    while_loop,
)

__all__ = [
    "ExportError",
    "Integer",
    "Number",
    "Pattern",
    "Recipe",
    "Tier",
    "argument_leaves",
    "assume",
    "assumes_finite",
    "broadcast",
    "build_tensor",
    "called_operator",
    "capabilities",
    "check",
    "computed_list",
    "concatenate",
    "cond",
    "constant_value",
    "decline",
    "for_loop",
    "has_run_time_length",
    "is_static",
    "known",
    "known_data",
    "map_arguments",
    "new_size",
    "note",
    "onnx_op",
    "onnx_outputs",
    "operator_name",
    "opset",
    "produced_by",
    "rearranged",
    "recall",
    "remember",
    "result_shapes",
    "same_value",
    "target",
    "while_loop",
    "wrap_dim",
]
