"""torch's scan, map and flex_attention operators, and the wrappers that an exported program holds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.foreign.flex import attention as flex_attention
from exportsafe.compat import dispatch
from exportsafe.compat.dispatch import pytree
from exportsafe.tracing.control.loops import loop
from exportsafe.tracing.core.journal import Box
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions import lists

Call = Callable[[Any], Callable[..., Any]]


def _scan(call: Call, combine_fn: Any, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    journal, (rows, form) = current().journal, pytree.tree_flatten(xs)
    rows = [x.movedim(dim, 0).flip(0) if reverse else x.movedim(dim, 0) for x in rows]
    carry, outputs, forms = Box(init, journal.clock, "the carry"), journal.born([]), []

    def step(index: Any) -> bool:
        carry.value, output = call(combine_fn)(
            carry.value, pytree.tree_unflatten([x[index] for x in rows], form)
        )
        leaves, output_form = pytree.tree_flatten(output)
        forms.append(output_form)
        journal.touch_items(outputs)
        outputs.append(tuple(leaves))
        return True

    def column(index: int) -> torch.Tensor:
        stacked = lists.concatenate(lists.map_items(outputs, lambda leaves: leaves[index]), 0, True)
        return (stacked.flip(0) if reverse else stacked).movedim(0, dim if dim < stacked.ndim else 0)

    loop(step, rows[0].shape[0], places=[carry])
    return carry.value, pytree.tree_unflatten([column(i) for i in range(forms[0].num_leaves)], forms[0])


def _scan_flat(call: Call, combine_fn: Any, init: Any, xs: Any, additional_inputs: Any = ()) -> list[Any]:
    def combine(carry: Any, row: Any) -> Any:
        results = list(call(combine_fn)(*carry, *row, *additional_inputs))
        return results[: len(init)], results[len(init) :]

    carry, outputs = _scan(call, combine, list(init), list(xs))
    return [*carry, *outputs]


def _map(call: Call, f: Any, xs: Any, *args: Any) -> Any:
    return _scan(call, lambda carry, row: (carry, call(f)(row, *args)), (), xs)[1]


def _with_autocast(
    call: Call, device: str, dtype: Any, enabled: bool, cache: Any, function: Any, *args: Any
) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return call(function)(*args)


_FUNCTIONS: dict[str, Callable[..., Any]] = {"scan": _scan, "map": _map}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "scan": _scan_flat,
    "map_impl": lambda call, f, xs, args: _map(call, lambda row: call(f)(*row, *args), list(xs)),
    "invoke_subgraph": lambda call, graph, name, *args: call(graph)(*args),
    "wrap_with_set_grad_enabled": lambda call, enabled, function, *args: call(function)(*args),
    "wrap_with_autocast": _with_autocast,
    "flex_attention": lambda call, *args, **kwargs: flex_attention.operator(*args, **kwargs),
}


def stand_in(callee: Any, call: Call) -> Callable[..., Any] | None:
    if (attention := flex_attention.stand_in(callee)) is not None:
        return attention
    if isinstance(callee, dispatch.HigherOrderOperator):
        function = _OPERATORS.get(callee.name())
    else:
        function = _FUNCTIONS.get(callee.__name__) if dispatch.is_higher_order_function(callee) else None
    return function and functools.partial(function, call)
