"""Gradients that the model takes. Autograd runs above the trace, which records its backward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from exportsafe.compat import dispatch
from exportsafe.errors import ExportError
from exportsafe.tracing.journal import Spent
from exportsafe.tracing.program import argument_leaves
from exportsafe.tracing.tensors import Traced, as_tensor, cell_of, value_of
from exportsafe.tracing.trace import current

F = TypeVar("F", bound=Callable[..., Any])
BACKWARD = {torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward}
_PATTERN = "gradient-in-forward"
DIFFERENTIABLE_RULES: set[Callable[..., Any]] = set()


def differentiable(rule: F) -> F:
    """Marks a function's rule as one that autograd can follow, being written in plain torch calls."""
    DIFFERENTIABLE_RULES.add(rule)
    return rule


def _traced(arguments: Any) -> list[Traced]:
    return [x for x in argument_leaves(arguments) if isinstance(x, Traced)]


def is_tracked(arguments: Any) -> bool:
    """Only tensors that the model itself asked gradients of; the weights are constants here."""
    return any(x.requires_grad for x in _traced(arguments))


def _is_weight(thing: Any) -> bool:
    return isinstance(thing, torch.Tensor) and not isinstance(thing, Traced) and thing.requires_grad


def untracked_weight(argument: Any) -> Any:
    return as_tensor(value_of(argument)) if _is_weight(argument) else argument


def _cannot_be_undone(x: torch.Tensor) -> None:
    """Makes a branch around this start over from before the tensor was made."""
    current().journal.set(Spent(False, cell_of(x).birth, "a gradient's record"), True)


@contextlib.contextmanager
def noting_writes(arguments: Any) -> Iterator[None]:
    with dispatch.no_torch_function():
        histories = [(x, x.grad_fn) for x in _traced(arguments)]
    yield
    with dispatch.no_torch_function():
        written = [x for x, history in histories if x.grad_fn is not history]
    for x in written:
        _cannot_be_undone(x)


def before_backward(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns the keyword arguments to call it with."""
    current().report(_PATTERN)
    if any(map(_is_weight, argument_leaves((args, kwargs)))):
        cause = "this takes a gradient with respect to a weight, which is a constant in the graph"
        raise ExportError(cause, "compute with weight.detach().requires_grad_()", _PATTERN)
    waiting: list[Any] = [] if function is torch.autograd.grad else [x.grad_fn for x in _traced(args[0])]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            if hasattr(step, "variable"):  # its .grad is added to
                _cannot_be_undone(step.variable)
    return kwargs | {"retain_graph": True}  # another path may go back through the same steps
