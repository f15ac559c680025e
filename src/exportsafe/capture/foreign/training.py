"""What a training step calls besides autograd: optimizers, and `torch.func` on the model's weights."""

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch

from exportsafe.capture.foreign import transforms
from exportsafe.capture.foreign.attempts import attempt
from exportsafe.compat import functorch
from exportsafe.compat.dispatch import pytree
from exportsafe.errors import ExportError
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.gradients import is_tracked, leaves_behind
from exportsafe.tracing.functions.mode import function_mode
from exportsafe.tracing.functions.weight_gradients import PATTERN

Function = Callable[..., Any]
Call = Callable[[Any], Function]


def stand_in(callee: Any, call: Call) -> Function | None:
    if functorch.is_transform(callee):
        transformed = transforms.stand_in(callee, call)
        return transformed and functools.partial(_transform, callee, transformed, call)
    is_method = isinstance(callee, MethodType) and isinstance(callee.__self__, torch.optim.Optimizer)
    return functools.partial(_step, callee, call) if is_method and callee.__name__ == "step" else None


def _transform(callee: Any, transformed: Function, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """A transform runs below the function mode, which would put the leaves in and keep the sizes free."""
    leaves = function_mode().leaves
    args, kwargs = leaves.substituted((args, kwargs))
    gradient = functorch.gradient_arguments(callee)
    if gradient is None:
        return transformed(*args, **kwargs)
    if not leaves.are_followed:  # or else the gradient may be differentiated in turn
        traced, result = attempt(lambda: transformed(*args, **kwargs))
        if traced:
            return result
    function, *options = gradient
    return _by_autograd(functools.partial(call(function), **kwargs), args, *options)


def _by_autograd(function: Function, args: Sequence[Any], *options: Any) -> Any:
    """`torch.func.grad`, as `torch.autograd.grad`."""
    argnums, has_aux, with_value = options
    numbers, args = [argnums] if isinstance(argnums, int) else argnums, list(args)
    given, spec = pytree.tree_flatten(tuple(args[number] for number in numbers))
    is_enabled = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.clone() if is_enabled and is_tracked(x) else x.detach().requires_grad_() for x in given]
        for number, argument in zip(numbers, pytree.tree_unflatten(inputs, spec), strict=True):
            args[number] = argument
        value, *aux = function(*args) if has_aux else [function(*args)]
        own = set(map(id, inputs))
        goes_on = is_enabled and any(id(leaf) not in own for leaf in leaves_behind([value]))
        found = torch.autograd.grad(value, inputs, create_graph=goes_on, materialize_grads=True)
    if not goes_on:
        value, aux = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (value, aux))
    gradients = pytree.tree_unflatten(found, spec)
    gradients = gradients[0] if isinstance(argnums, int) else gradients
    if with_value:
        return gradients, (value, *aux) if has_aux else value
    return (gradients, *aux) if has_aux else gradients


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
