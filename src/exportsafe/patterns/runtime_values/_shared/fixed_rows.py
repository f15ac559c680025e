"""A selection of rows in a tensor of fixed size, with no size that depends on the data.

The selection is followed back to its mask, and computed again on the fixed number of rows.
"""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps, take
from exportsafe.rules import Integer, is_static, known, map_arguments, onnx_op, produced_by

aten = torch.ops.aten
_COPIES = (aten._to_copy.default, aten.clone.default, aten.alias.default, aten.detach.default)
_ALONG_AN_AXIS = (aten.select.int, aten.slice.Tensor, aten.unsqueeze.default, aten.squeeze.dim)
_OVER_AXES = (
    *(aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default),
    *(aten.argmax.default, aten.argmin.default, aten.softmax.int, aten.log_softmax.int),
)
_PRODUCTS = (aten.linear.default, aten.matmul.default, aten.mm.default)
_JOINS = (aten.cat.default, aten.stack.default)
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")  # of integers, a row of filling could stop the run


class NotFollowed(Exception):
    """The rows come from an operator that does not treat each on its own."""


def positions(mask: Tensor, size: Any) -> Tensor:
    """Where the first `size` true entries of a vector lie, followed by zeros."""
    own = steps(mask.shape[0], mask)
    rank = mask.long().cumsum(0) - 1
    places = torch.where(mask & (rank < size), rank, own + size)  # each of the others has a spare place
    table = own.new_zeros(size + mask.shape[0])
    return onnx_op("Slice", onnx_op("ScatterElements", table, places, own), [0], [size], shape=[size])


def rows_at(x: Tensor, index: Tensor) -> Tensor:
    """Row 0 may be read even if there is none."""
    return take(x if known(x.shape[0] > 0) else torch.cat([x, x.new_zeros(1, *x.shape[1:])]), 0, index)


def is_among_first(count: Any, size: Any, like: Tensor) -> Tensor:
    """For each of `size` rows of a tensor of that rank."""
    return (steps(size, like) < count).reshape(size, *[1] * (like.ndim - 1))


def leading_rows(x: Tensor, size: Integer) -> Tensor:
    """`size` rows that begin with those of `x`. The rest may hold anything."""
    if is_static(x.shape[0]):
        raise NotFollowed
    (op, args, kwargs), rank = produced_by(x), x.ndim

    def follow(argument: Any) -> Any:
        if not isinstance(argument, Tensor) or argument.ndim < rank or known(argument.shape[0] == 1):
            return argument
        rows = _start_of(argument, size) if is_static(argument.shape[0]) else leading_rows(argument, size)
        if known(argument.shape[0] == x.shape[0]):
            return rows
        return _start_of_rows(rows, argument.shape[0], size)  # it may be one row, which is broadcast

    if op is aten.nonzero.default:
        flat, shape = positions(args[0].flatten() != 0, size), [torch.sym_max(n, 1) for n in args[0].shape]
        columns = [flat // math.prod(shape[i + 1 :]) % n for i, n in enumerate(shape)]
        return torch.stack(columns, 1) if len(shape) > 1 else flat[:, None]
    if op in (aten.where.default, aten.nonzero_numpy.default) and args[0].ndim == 1:
        return positions(args[0] != 0, size)
    if op is aten.arange.default:
        return steps(size, x).to(x.dtype)
    if op is aten.index.Tensor and len(args[1]) == 1:
        return _indexed(args[0], args[1][0], size)
    if op is aten.index_select.default and args[1] % rank == 0:
        return _indexed(args[0], args[2], size)
    if op is aten.masked_select.default and args[0].ndim == args[1].ndim:
        source, mask = torch.broadcast_tensors(*args)
        return _indexed(source, mask, size)
    if op is aten.slice.Tensor and _takes_the_start(*args):
        return _start_of(args[0], size)
    if op is aten.expand.default and args[0].ndim == rank and known(args[0].shape[0] == x.shape[0]):
        return leading_rows(args[0], size).expand(size, *x.shape[1:])
    if op is aten.view.default and args[0].ndim and known(args[0].shape[0] == x.shape[0]):
        return leading_rows(args[0], size).reshape(size, *x.shape[1:])
    if op in _ALONG_AN_AXIS and len(args) > 1 and args[1] % max(rank, args[0].ndim):
        return op(leading_rows(args[0], size), *args[1:])
    if op in _JOINS and len(args) > 1 and args[1] % rank:
        return op([leading_rows(part, size) for part in args[0]], args[1])
    if op in _OVER_AXES and len(args) > 1 and _spares_the_rows(args[0], args[1]):
        return op(leading_rows(args[0], size), *args[1:], **kwargs)
    if op in _PRODUCTS and args[0].ndim > 1 and args[1].ndim <= 2:
        return op(leading_rows(args[0], size), *args[1:])
    if op is aten.index.Tensor and args[1][0] is None and len(args[1]) == 2:
        return op(leading_rows(args[0], size), args[1])
    if op in _COPIES or (op and torch.Tag.pointwise in op.tags and not _may_stop(op, args, x)):
        return op(*map_arguments(follow, args), **kwargs)
    raise NotFollowed


def _spares_the_rows(x: Tensor, axes: Any) -> bool:
    axes = [axes] if isinstance(axes, int) else axes
    return bool(axes) and all(axis % x.ndim for axis in axes)


def _may_stop(op: Any, args: Any, result: Tensor) -> bool:
    divides = op.__name__.partition(".")[0] in _DIVISIONS and not result.is_floating_point()
    return divides and not isinstance(args[1], int)


def _takes_the_start(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> bool:
    return dim % x.ndim == 0 and (start is None or known(start == 0)) and known(step == 1)


def _start_of(x: Tensor, size: Integer) -> Tensor:
    try:
        return leading_rows(x, size)
    except NotFollowed:
        return _start_of_rows(x, x.shape[0], size)


def _start_of_rows(x: Tensor, count: Any, size: Integer) -> Tensor:
    """The first `count` rows, and then row 0 again and again."""
    return rows_at(x, torch.where(steps(size, x) < count, steps(size, x), 0))


def _indexed(x: Tensor, index: Tensor, size: Integer) -> Tensor:
    if index.dtype == torch.bool:
        rows = x.reshape(index.numel(), *x.shape[index.ndim :])
        return rows_at(rows, positions(index.flatten(), size))
    if not index.ndim:
        raise NotFollowed
    return rows_at(x, torch.where(is_among_first(index.shape[0], size, index), leading_rows(index, size), 0))
