"""The graph modules of FX quantization, whose observers branch and keep state like a user's modules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def stand_in(callee: Any, calls: Any) -> Callable[..., Any] | None:
    """Goes round the wrapper of a graph module's call, behind which no Python is converted."""
    if not isinstance(callee, torch.fx.GraphModule):
        return None
    if not any(type(module).__module__.startswith("torch.ao.") for module in callee.modules()):
        return None
    return functools.partial(calls(torch.nn.Module.__call__), callee)
