"""FX graph modules. The leaf modules that they call may branch and keep state, like any others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def stand_in(callee: Any, calls: Any) -> Callable[..., Any] | None:
    """Goes round the wrapper of a graph module's call, behind which no Python is converted."""
    if not isinstance(callee, torch.fx.GraphModule):
        return None
    if all(
        type(part) is torch.nn.Module or isinstance(part, torch.fx.GraphModule) for part in callee.modules()
    ):
        return None  # it only calls operators
    return functools.partial(calls(torch.nn.Module.__call__), callee)
