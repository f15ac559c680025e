"""Gradients that the model takes. Autograd runs above the trace, which records its backward pass."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from exportsafe.compat import dispatch
from exportsafe.errors import ExportError
from exportsafe.tracing.core.journal import Spent
from exportsafe.tracing.core.program import argument_leaves
from exportsafe.tracing.core.tensors import Traced, as_tensor, cell_of, value_of
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.weight_gradients import PATTERN, Leaves, is_real

BACKWARD = {torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward}
GET_GRAD, SET_GRAD = torch.Tensor.grad.__get__, torch.Tensor.grad.__set__  # type: ignore[union-attr]
# The calls that can show that a model takes gradients through its weights.
TELLING = {*BACKWARD, GET_GRAD, SET_GRAD, torch.Tensor.retain_grad, torch.Tensor.register_hook}


def _traced(arguments: Any) -> list[Traced]:
    return [x for x in argument_leaves(arguments) if isinstance(x, Traced)]


def is_tracked(arguments: Any) -> bool:
    """Whether autograd follows one of them. A weight counts only as its leaf."""
    return any(x.requires_grad for x in _traced(arguments))


def _is_weight(thing: object) -> bool:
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


def notice(leaves: Leaves, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Has autograd follow the weights if this call, one of `TELLING`, needs that."""
    if function in (GET_GRAD, SET_GRAD):
        needed = is_real(args[0]) and (function == SET_GRAD or leaves.last_backward is not None)
    else:
        ends = argument_leaves((args[: 2 if function is torch.autograd.grad else 1], kwargs.get("inputs")))
        needed = any(is_real(x) or (isinstance(x, Traced) and not x.requires_grad) for x in ends)
    if needed:
        leaves.follow()


def before_backward(
    leaves: Leaves, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Returns the keyword arguments to call it with."""
    current().report(PATTERN)
    accumulates = function is not torch.autograd.grad
    if accumulates:
        leaves.last_backward = current().location()
    for leaf in leaves_behind(_traced(args[0])):
        if is_real(leaf) and leaves.are_followed:
            cause = "this differentiates a torch.func transform whose function holds a weight of its own"
            raise ExportError(cause, "pass the weights to it as arguments, with functional_call", PATTERN)
        if accumulates and leaves.holds(leaf):
            leaves.before_change(leaf)
        elif accumulates:
            _cannot_be_undone(leaf)
    return kwargs | {"retain_graph": True}  # another path may go back through the same steps


def leaves_behind(outputs: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    yield from (x for x in outputs if x.grad_fn is None and x.requires_grad)
    waiting: list[Any] = [x.grad_fn for x in outputs]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            if hasattr(step, "variable"):
                yield step.variable
