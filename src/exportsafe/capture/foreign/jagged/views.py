"""Views, joins and conversions of jagged tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.capture.foreign.jagged.tensor import RAGGED, Jagged, handles, refuse
from exportsafe.tracing.aten.views import wrap_dim
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.primitives import check

Function = Callable[..., Any]


def _spread(sizes: tuple[Any, ...]) -> list[Any]:
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (list, tuple)) else sizes)


def _resized(x: Jagged, packed: Tensor, axis: int) -> Jagged:
    """After axes were added or removed at this axis of the packed values."""
    shift = packed.ndim - x.packed.ndim if axis < x.ragged - 1 else 0
    return x.holding(packed, x.ragged + shift)


@handles("to_padded_tensor nested_to_padded_tensor")
def to_padded_tensor(function: Function, x: Jagged, padding: Any, output_size: Any = None) -> Tensor:
    if x.counts is not None:
        raise rejection(RuntimeError("a nested tensor with holes cannot be padded; call .contiguous() first"))
    return x.padded(padding, x.padded_length if output_size is None else output_size[x.ragged])


@handles("unbind")
def unbind(function: Function, x: Jagged, dim: int = 0) -> tuple[Any, ...]:
    if wrap_dim(dim, x.ndim):
        refuse("unbind() along another axis of a nested tensor than the batch")
    return tuple(x.sequences())


@handles("contiguous")
def contiguous(function: Function, x: Jagged, memory_format: torch.memory_format | None = None) -> Jagged:
    if x.counts is None:
        return x.holding(x.packed.contiguous())
    longest = x.greatest_length()
    rows = x.padded(0, longest).movedim(x.ragged, 1)[x.mask(longest)]
    starts = F.pad(x.each_length().cumsum(0), (1, 0))
    return Jagged(rows.movedim(0, x.ragged - 1), starts, None, x.ragged, longest)


@handles("clone")
def clone(function: Function, x: Jagged, *, memory_format: torch.memory_format | None = None) -> Jagged:
    x = contiguous(function, x) if memory_format == torch.contiguous_format else x
    return x.holding(x.packed.clone())


@handles("is_contiguous")
def is_contiguous(function: Function, x: Jagged) -> bool:
    return x.counts is None and x.packed.is_contiguous()


@handles("permute")
def permute(function: Function, x: Jagged, *order: Any, dims: Any = None) -> Jagged:
    axes = [wrap_dim(dim, x.ndim) for dim in dims or _spread(order)]
    if axes[0]:
        refuse("moving the batch axis of a nested tensor")
    return x.holding(x.packed.permute([axis - 1 for axis in axes[1:]]), axes.index(x.ragged))


@handles("transpose swapaxes swapdims")
def transpose(function: Function, x: Jagged, dim0: int, dim1: int) -> Jagged:
    axes = list(range(x.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return permute(function, x, axes)


@handles("view reshape expand")
def reshape(function: Function, x: Jagged, *sizes: Any, shape: Any = None) -> Jagged:
    wanted = _spread(shape or sizes)
    if len(wanted) <= x.ragged or not (wanted[x.ragged] is RAGGED or wanted[x.ragged] == -1):
        refuse(f"{function.__name__}() across the ragged axis of a nested tensor")
    for new, old in zip(wanted[: x.ragged], x.shape, strict=False):
        check((new == old) | (new == -1), "a nested tensor keeps its sizes up to the ragged axis")
    return x.holding(function(x.packed, [*x.packed.shape[: x.ragged], *wanted[x.ragged + 1 :]]))


@handles("view_as reshape_as expand_as")
def reshape_as(function: Function, x: Any, other: Any) -> Jagged:
    if not isinstance(x, Jagged):
        refuse("giving a dense tensor the shape of a nested one", "let the next operator broadcast it")
    return reshape(getattr(Tensor, function.__name__.removesuffix("_as")), x, other.shape)


@handles("unflatten")
def unflatten(function: Function, x: Jagged, dim: int, sizes: Sequence[Any]) -> Jagged:
    axis = x.dense_axis(dim, "unflatten")
    return _resized(x, x.packed.unflatten(axis, sizes), axis)


@handles("flatten")
def flatten(function: Function, x: Jagged, start_dim: int = 0, end_dim: int = -1) -> Jagged:
    dims = range(wrap_dim(start_dim, x.ndim), wrap_dim(end_dim, x.ndim) + 1)
    axes = [x.dense_axis(dim, "flatten") for dim in dims]
    return _resized(x, x.packed.flatten(axes[0], axes[-1]), axes[0])


@handles("unsqueeze")
def unsqueeze(function: Function, x: Jagged, dim: int) -> Jagged:
    axis = wrap_dim(dim, x.ndim + 1)
    if not axis:
        refuse("an axis before the batch of a nested tensor")
    return x.holding(x.packed.unsqueeze(axis - 1), x.ragged + (axis <= x.ragged))


@handles("squeeze select narrow")
def along_a_dense_axis(function: Function, x: Jagged, dim: int = 0, *args: Any, **options: Any) -> Any:
    if function.__name__ == "select" and not wrap_dim(dim, x.ndim):
        return x.sequence(*args, **options)
    axis = x.dense_axis(dim, function.__name__)
    return _resized(x, function(x.packed, axis, *args, **options), axis)


@handles("chunk split split_with_sizes")
def split(function: Function, x: Jagged, *args: Any, dim: int = 0, **options: Any) -> tuple[Jagged, ...]:
    axis = x.dense_axis(args[1] if len(args) > 1 else dim, function.__name__)
    return tuple(map(x.holding, function(x.packed, *args[:1], dim=axis, **options)))


@handles("cat concat concatenate stack")
def concatenate(function: Function, tensors: Sequence[Any], dim: int = 0) -> Jagged:
    if not all(isinstance(x, Jagged) for x in tensors):
        refuse("joining nested and dense tensors")
    parts = [unsqueeze(function, x, dim) for x in tensors] if function is torch.stack else tensors
    return parts[0].holding(torch.cat([x.packed for x in parts], parts[0].dense_axis(dim, function.__name__)))


@handles("__getitem__")
def getitem(function: Function, x: Jagged, index: Any) -> Any:
    entries = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(entry, (list, Jagged)) or getattr(entry, "ndim", 0) for entry in entries):
        refuse("indexing a nested tensor with a tensor or a list")
    spare = [slice(None)] * (x.ndim - sum(entry is not None and entry is not ... for entry in entries))
    gap = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    first, *rest = entries = [*entries[:gap], *spare, *entries[gap + 1 :]]
    if first is not None and not isinstance(first, slice):
        return x.sequence(first)[tuple(rest)]
    place = [i for i, entry in enumerate(entries) if entry is not None][x.ragged]
    if not all(isinstance(entry, slice) and entry == slice(None) for entry in (first, entries[place])):
        refuse("slicing the batch or the ragged axis of a nested tensor")
    ragged = sum(entry is None or isinstance(entry, slice) for entry in entries[:place])
    return x.holding(x.packed[tuple(rest)], ragged)
