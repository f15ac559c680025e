"""Records what torch code does, with run-time sizes, branches and loops, and translates it to ONNX.

`driver` opens a trace, `to_onnx` translates one, and `primitives` has what rules and helpers say to it.
"""

import importlib
from typing import Any

# Released under this module's name. `exportsafe.rules` has them too.
__all__ = [
    *("assume", "broadcast", "check", "cond", "constant_value", "for_loop", "is_static", "known", "new_size"),
    *("note", "onnx_op", "onnx_outputs", "opset", "produced_by", "result_shapes", "same_value", "target"),
    "while_loop",
]


def __getattr__(name: str) -> Any:
    """Loads the tracer on first use, so that the helpers can be imported without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("exportsafe.tracing.primitives"), name)
