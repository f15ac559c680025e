"""The order in which eager lays out a result's axes in memory.

No graph depends on it, but the model does: it decides whether `contiguous()` and `reshape` return a copy or
their argument, and so which tensors a later write reaches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from exportsafe.compat.dispatch import OpOverload
from exportsafe.tracing.aten.shape_inference import NoInference, infer_static
from exportsafe.tracing.core.program import Meta, Size, argument_leaves, contiguous_strides, map_arguments
from exportsafe.tracing.core.tensors import meta_of
from exportsafe.tracing.core.trace import SYMBOLIC, Trace, kind_of

Order = tuple[int, ...]  # the axes, outermost first
_TYPICAL_SIZE = 32  # stands for every run-time size
_CHANNELS_LAST = {torch.channels_last: (0, 2, 3, 1), torch.channels_last_3d: (0, 2, 3, 4, 1)}


def _typical(size: Any) -> int:
    if not isinstance(size, sympy.Basic):
        return size
    return int(size.xreplace(dict.fromkeys(size.free_symbols, sympy.Integer(_TYPICAL_SIZE))))


def order_of(meta: Meta) -> Order:
    """Axes that have no say, being broadcast or of size 1, keep their places."""
    order = list(range(len(meta.shape)))
    if meta.strides is not None:
        strides = [_typical(step) for step in meta.strides]
        places = [axis for axis in order if strides[axis] and meta.shape[axis] != 1]
        for place, axis in zip(places, sorted(places, key=lambda axis: -strides[axis]), strict=True):
            order[place] = axis
    return tuple(order)


def order_for(memory_format: torch.memory_format, rank: int) -> Order:
    return _CHANNELS_LAST.get(memory_format, tuple(range(rank)))


def dense_strides(shape: Sequence[Size], order: Order) -> tuple[Size, ...]:
    steps = dict(zip(order, contiguous_strides([shape[axis] for axis in order]), strict=True))
    return tuple(steps[axis] for axis in range(len(shape)))


def laid_out(meta: Meta, order: Order) -> Meta:
    is_plain = list(order) == sorted(order)
    return Meta(meta.dtype, meta.shape, meta.device, None if is_plain else dense_strides(meta.shape, order))


def _is_permuted(argument: Any) -> bool:
    if not isinstance(argument, torch.Tensor):
        return isinstance(argument, torch.memory_format) and argument in _CHANNELS_LAST
    meta = meta_of(argument)
    return meta.strides is not None and order_of(meta) != tuple(range(len(meta.shape)))


def result_orders(
    trace: Trace, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Order | None]:
    """The order of each result, as torch gives it for tensors of typical sizes. Empty if all are plain."""

    def stand_in(x: Any) -> Any:
        if isinstance(x, SYMBOLIC):
            return _typical(trace.size(x)) if kind_of(x) is int else kind_of(x)(1)
        if not isinstance(x, torch.Tensor):
            return x
        meta = meta_of(x)
        shape = [_typical(trace.facts.simplify(size)) for size in meta.shape]
        if torch.Tag.pointwise in op.tags:  # so that one remembered answer serves all sizes
            shape = [min(size, 2) for size in shape]
        strides = zip(dense_strides(shape, order_of(meta)), meta.stride(), strict=True)
        return Meta(
            meta.dtype, tuple(shape), meta.device, tuple(0 if old == 0 else new for new, old in strides)
        )

    try:
        if not any(map(_is_permuted, argument_leaves((args, kwargs)))):
            return []
        results = infer_static(trace, op, map_arguments(stand_in, (tuple(args), kwargs)))
        return [order_of(x) if isinstance(x, Meta) else None for x in argument_leaves(results)]
    except (NoInference, RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return []  # the typical sizes do not fit this operator
