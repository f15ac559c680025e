"""torch.onnx's exporter: running it many times over, and reading its errors."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.onnx._internal.exporter import _core, _registration

from exportsafe.compat.releases import RELEASE
from exportsafe.compat.torchlib import DEFAULT_OPSET

_USES_ONE_REGISTRY = RELEASE == "2.13"  # where this was compared with the public call
DATA_DEPENDENT = "data-dependent expression"  # in the error about a number that torch.export cannot know


class RepeatedExport:
    """Called like `torch.onnx.export`, with dynamic shapes given as `Dim`s.

    It builds the registry once, which is most of a small export's time.
    """

    def __init__(self) -> None:
        self._registry: Any = None

    def __call__(self, model: Any, args: Any, **options: Any) -> Any:
        if not _USES_ONE_REGISTRY or options.keys() - {"kwargs", "dynamic_shapes", "dynamo", "verbose"}:
            return torch.onnx.export(model, args, **options)
        if self._registry is None:
            self._registry = _registration.ONNXRegistry.from_torchlib(DEFAULT_OPSET)
        del options["dynamo"]
        return _core.export(
            model, args, registry=self._registry, optimize=True, opset_version=DEFAULT_OPSET, **options
        )


def was_captured(error: BaseException) -> bool:
    """Whether torch.export got through the model's Python before this error."""
    return "step 2/3" in str(error) or "step 3/3" in str(error)


def quoted_frames(error: BaseException) -> list[tuple[str, int]]:
    """The files and lines of the stack that torch noted for an operator, if the message quotes it."""
    quoted = str(error).partition("Original traceback:")[2]
    return [(file, int(line)) for file, line in re.findall(r'File "([^"<]+)", line (\d+)', quoted)]
