"""FX graph modules. The leaf modules that they call may branch and keep state, like any others."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from exportsafe.compat.dispatch import HigherOrderOperator


def stand_in(callee: Any, calls: Any) -> Callable[..., Any] | None:
    """Goes round the wrapper of a graph module's call, behind which no Python is converted."""
    if not isinstance(callee, GraphModule):
        return None
    has_leaves = any(
        type(x) is not torch.nn.Module and not isinstance(x, GraphModule) for x in callee.modules()
    )
    has_control_flow = any(isinstance(node.target, HigherOrderOperator) for node in callee.graph.nodes)
    return (
        functools.partial(calls(torch.nn.Module.__call__), callee) if has_leaves or has_control_flow else None
    )
