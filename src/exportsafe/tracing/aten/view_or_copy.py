"""Operators that return their argument or a view of it in eager, or else a copy, as the argument has it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportsafe.tracing.aten import memory_order, views
from exportsafe.tracing.aten.shape_inference import broadcast_shape, is_defined
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.program import Integer
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.tensors import as_tensor, meta_of, value_of
from exportsafe.tracing.core.trace import current

aten = torch.ops.aten
# Their schemas do not say so. They are recorded as the calls that they are made of.
UNDECLARED = {
    aten.meshgrid.default,
    aten.meshgrid.indexing,
    aten.sum_to_size.default,
    aten.atleast_1d.Sequence,
    aten.atleast_2d.Sequence,
    aten.atleast_3d.Sequence,
}
_DROPOUTS = [getattr(aten, f"{kind}dropout").default for kind in ("", "feature_", "alpha_", "feature_alpha_")]


def is_contiguous(x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    order = memory_order.order_for(memory_format, x.ndim)
    return len(order) == x.ndim and views.is_contiguous(x, order)


def contiguous(x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> torch.Tensor:
    if is_contiguous(x, memory_format):
        return x
    order = memory_order.order_for(memory_format, x.ndim)
    if len(order) != x.ndim:
        raise rejection(RuntimeError(f"required rank {len(order)} tensor to use {memory_format}"))
    return as_tensor(value_of(x).retyped(memory_order.laid_out(meta_of(x), order)))


def reshape(x: torch.Tensor, shape: Sequence[Integer]) -> torch.Tensor:
    return (x if views.can_view(x, shape) else contiguous(x)).view(shape)


def broadcast(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """`torch.broadcast_tensors`, right also where a run-time size turns out to be 1."""
    trace = current()
    shape = broadcast_shape(trace, [value_of(x).meta.shape for x in tensors])
    for axis, size in enumerate(shape, -len(shape)):
        if not is_defined(trace, size):
            sizes = [x.shape[axis] for x in tensors if x.ndim >= -axis]
            largest, smallest = sizes[0], sizes[0]
            for other in sizes[1:]:
                largest, smallest = torch.sym_max(largest, other), torch.sym_min(smallest, other)
            trace.symbols.bindings[size] = scalars.to_value(trace, largest * torch.sym_min(smallest, 1)), None
    return [x.expand([trace.wrap(size) for size in shape]) for x in tensors]


def _idle_dropout(x: torch.Tensor, p: float, train: bool) -> Any:
    return NotImplemented if train and p != 0 else x


RESULTS: dict[Any, Callable[..., Any]] = {
    aten.reshape.default: reshape,
    aten._reshape_alias.default: lambda x, shape, strides: x.view(shape),
    aten.contiguous.default: contiguous,
    aten.broadcast_tensors.default: lambda tensors: broadcast(*tensors),
    aten.type_as.default: lambda x, other: x.to(other.device, other.dtype),
    **dict.fromkeys(_DROPOUTS, _idle_dropout),
    aten.resolve_conj.default: lambda x: x,
    aten.resolve_neg.default: lambda x: x,
}
