"""The table in which plain `torch.onnx.export` looks up lowerings."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from exportsafe.compat.releases import MISSING, explain_missing


def register_lowering(name: str, function: Callable[..., Any]) -> None:
    """Teaches plain torch.onnx.export one of our own operators.

    `function` must have no annotations: at every export, onnxscript prints those that are not its own.
    """
    try:
        from onnxscript.function_libs.torch_lib.registration import torch_op
    except MISSING as error:
        warnings.warn(explain_missing("exporting the helpers with torch.onnx.export", error), stacklevel=1)
        return
    for is_complex in (False, True):
        torch_op(name, trace_only=True, complex=is_complex)(function)
