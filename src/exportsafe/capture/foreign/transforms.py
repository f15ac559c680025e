"""`torch.func`: vmap, the gradient transforms and functional_call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from exportsafe.capture.foreign.attempts import attempt
from exportsafe.compat import dispatch, functorch
from exportsafe.compat.dispatch import pytree
from exportsafe.errors import ExportError
from exportsafe.tracing.functions import lists
from exportsafe.tracing.functions.mode import function_mode
from exportsafe.tracing.primitives import check, for_loop

Call = Callable[[Any], Callable[..., Any]]


def stand_in(callee: Any, call: Call) -> Callable[..., Any] | None:
    if callee is torch.func.functional_call:
        return functools.partial(_functional_call, call)
    if not functorch.is_transform(callee):
        return None
    mapping = functorch.vmap_arguments(callee)
    if mapping is None:
        return functools.partial(natively, callee)
    return functools.partial(_vmap, callee, mapping, call)


def _functional_call(
    call: Call,
    module: torch.nn.Module,
    parameter_and_buffer_dicts: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    tensors = parameter_and_buffer_dicts
    if not isinstance(tensors, Mapping):
        tensors = {name: tensor for table in tensors for name, tensor in table.items()}
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with functorch.reparametrized(module, tensors, tie_weights=tie_weights, strict=strict):
        return call(module)(*args, **(kwargs or {}))


def natively(transformed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """torch's own transform runs on tensors that wrap ours, so only its ATen calls are traced."""
    with functorch.below_function_mode(function_mode()), dispatch.autograd_dispatch(True):
        return transformed(*args, **kwargs)


def _vmap(mapped: Callable[..., Any], mapping: Any, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """Many of torch's batching rules fix sizes. There, the function runs for each row in a Loop."""
    batched, result = attempt(lambda: natively(mapped, *args, **kwargs))
    if batched:
        return result
    function, in_dims, out_dims, randomness = mapping
    if randomness == "same":
        raise ExportError('vmap with randomness="same" cannot become a Loop', "draw the numbers before it")
    leaves, spec = pytree.tree_flatten(args)
    pairs = list(zip(leaves, functorch.axis_of_each_leaf(in_dims, spec), strict=True))
    count, *others = (x.shape[axis] for x, axis in pairs if axis is not None)
    for other in others:
        check(other == count, "ValueError: vmap needs the same size in each mapped dimension")
    forms = []

    def body(index: Any, *columns: list[torch.Tensor]) -> list[Any]:
        row = [x if axis is None else x.select(axis, index) for x, axis in pairs]
        outputs, form = pytree.tree_flatten(call(function)(*pytree.tree_unflatten(row, spec), **kwargs))
        forms.append(form)
        return [[*columns[0], tuple(outputs)]]

    (rows,) = for_loop(count, body, [[]])
    axes = functorch.axis_of_each_leaf(out_dims, forms[-1])

    def gathered(position: int, axis: int | None) -> torch.Tensor:
        if axis is None:
            return lists.item_at(rows, 0)[position]
        column = lists.ComputedSegment(count, lambda i: lists.item_at(rows, i)[position])
        return lists.concatenate([column], axis, new_axis=True)

    return pytree.tree_unflatten([gathered(*pair) for pair in enumerate(axes)], forms[-1])
