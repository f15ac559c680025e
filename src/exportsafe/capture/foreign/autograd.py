"""Custom autograd Functions."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from exportsafe.tracing.trace import current


def stand_in(callee: Any, call: Callable[[Any], Any]) -> Callable[..., Any] | None:
    function = callee.__self__ if isinstance(callee, MethodType) else None
    if not (
        isinstance(function, type)
        and issubclass(function, torch.autograd.Function)
        and callee.__name__ == "apply"
    ):
        return None

    def apply(*args: Any, **kwargs: Any) -> Any:
        context: Any = current().journal.born(torch.autograd.function.FunctionCtx())
        context.needs_input_grad = (False,) * len(args)
        takes_context = function.setup_context is torch.autograd.Function.setup_context
        return call(function.forward)(*[context][:takes_context], *args, **kwargs)

    return apply
