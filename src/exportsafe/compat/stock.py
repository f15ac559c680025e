"""torch.onnx's exporter with its registry built once. Building it is most of a small export's time."""

from __future__ import annotations

from typing import Any

import torch
from torch.onnx._internal.exporter import _core, _registration

from exportsafe.compat.releases import RELEASE
from exportsafe.compat.torchlib import DEFAULT_OPSET

_USES_ONE_REGISTRY = RELEASE == "2.13"  # where this was compared with the public call


class RepeatedExport:
    """Called like `torch.onnx.export`, with dynamic shapes given as `Dim`s."""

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
