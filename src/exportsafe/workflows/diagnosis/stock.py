"""Plain `torch.onnx.export`, run quietly on copies, and the line at which it fails."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from exportsafe.checking.preservation import preserved
from exportsafe.errors import Location, raised_at
from exportsafe.runtime.quiet import causes, silenced
from exportsafe.source_files import is_user_file


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def stock_export(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    exporter: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Its ONNXProgram. A tensor that is given twice stays one tensor, as in the user's own call."""
    is_exportable = isinstance(model, (torch.nn.Module, torch.export.ExportedProgram))
    module = model if is_exportable else _Function(model).eval()
    with silenced(), preserved(model, watch_writes=False):
        args, kwargs, options["dynamic_shapes"] = _copied((args, kwargs, options.get("dynamic_shapes")))
        return (exporter or torch.onnx.export)(
            module, args, kwargs=kwargs, dynamo=True, verbose=False, **options
        )


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # such as a tensor with a history; the exporter writes to containers, not to tensors
        return value


def was_captured(error: BaseException) -> bool:
    """Whether torch.export got through the model's Python before this error."""
    return "step 2/3" in str(error) or "step 3/3" in str(error)


def failing_line(error: BaseException) -> Location | None:
    """From a traceback, or from the stack that torch noted for the operator and quotes in its message."""
    for cause in reversed(causes(error)):
        if location := raised_at(cause):
            return location
    quoted = "".join(str(cause).partition("Original traceback:")[2] for cause in causes(error))
    frames = re.findall(r'File "([^"<]+)", line (\d+)', quoted)
    return next((Location(file, int(line)) for file, line in reversed(frames) if is_user_file(file)), None)
