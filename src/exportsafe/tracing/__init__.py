"""Records what torch code does, with run-time sizes, branches and loops, and translates it to ONNX.

The names here are what a pattern's rule may use beyond plain PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loads the tracer on first use, so that the helpers can be imported without it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module("exportsafe.tracing.primitives"), name)
        return globals()[name]
