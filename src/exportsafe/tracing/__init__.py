"""Records what torch code does, with run-time sizes, branches and loops, and translates it to ONNX.

The names here are what a pattern's rule may use beyond plain PyTorch.
"""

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
    "assume",
    "broadcast",
    "check",
    "cond",
    "constant_value",
    "for_loop",
    "is_static",
    "known",
    "new_size",
    "note",
    "onnx_op",
    "onnx_outputs",
    "opset",
    "produced_by",
    "result_shapes",
    "same_value",
    "target",
    "while_loop",
]
