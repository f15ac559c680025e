"""What a training step calls besides autograd: optimizers, and `torch.func` on the model's weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from exportsafe.capture.foreign import transforms
from exportsafe.compat import functorch
from exportsafe.compat.dispatch import pytree
from exportsafe.errors import ExportError
from exportsafe.tracing.leaves import PATTERN
from exportsafe.tracing.trace import current

Function = Callable[..., Any]
Call = Callable[[Any], Function]


def stand_in(callee: Any, call: Call) -> Function | None:
    leaves = current().functions.leaves
    if not leaves.are_followed:
        return None
    if isinstance(callee, MethodType) and isinstance(callee.__self__, torch.optim.Optimizer):
        return functools.partial(_step, callee, call) if callee.__name__ == "step" else None
    transformed = transforms.stand_in(callee, call) if functorch.is_transform(callee) else None
    if transformed is None:
        return None
    # A transform runs below the function mode, which would put the leaves in.
    return lambda *args, **kwargs: transformed(*leaves.substituted(args), **leaves.substituted(kwargs))


def _step(step: MethodType, call: Call, /, closure: Any = None) -> Any:
    optimizer: Any = step.__self__
    loss = step() if closure is None else step(call(closure))
    remembers = any(x is not None for x in pytree.tree_leaves(list(optimizer.state.values())))
    if remembers and not current().journal.birth(optimizer):
        raise ExportError(
            "this optimizer keeps its moments from call to call, where the graph cannot hold them",
            "keep them in buffers of the model and update the weights yourself, or use SGD without momentum",
            PATTERN,
        )
    return loss
