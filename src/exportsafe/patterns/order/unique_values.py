import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.order._shared.ranking import pick, ranking, run_starts
from exportsafe.rules import (
    Integer,
    Pattern,
    capabilities,
    check,
    decline,
    for_loop,
    onnx_op,
    operator_name,
    wrap_dim,
)

aten = torch.ops.aten
PATTERN = Pattern(
    "unique-values",
    title="unique and unique_consecutive",
    cause="unique_consecutive is lowered only for a vector of integers, and ONNX's Unique mistakes NaN "
    "for other values.",
    cure="The values or slices are sorted, and each is compared with the one before it.",
)


def _runs(starts: Tensor, order: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Each run's first member, each member's run, and each run's length. `order` has sorted the members."""
    first = starts.nonzero()[:, 0]
    bounds = torch.cat([first, first.new_full([1], starts.shape[0])])
    counts = onnx_op("Slice", bounds, [1], [2**62], shape=first.shape) - first
    run = starts.cumsum(0) - 1
    if order is None:
        return first, run, counts
    return pick(order, 0, first), onnx_op("ScatterElements", run, order, run), counts


def _of_values(x: Tensor, sort: bool, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, ...]:
    flat = x.reshape(x.numel())
    order = ranking(flat, 0) if sort else None
    first, inverse, counts = _runs(run_starts(flat if order is None else pick(flat, 0, order), 0), order)
    nothing = first.new_zeros(0)
    inverse = inverse.view(x.shape) if wants_inverse else nothing
    return pick(flat, 0, first), inverse, counts if wants_counts else nothing


def _of_slices(x: Tensor, dim: int, sort: bool) -> tuple[Tensor, ...]:
    dim = wrap_dim(dim, x.ndim)
    count, width = x.shape[dim], math.prod(n for axis, n in enumerate(x.shape) if axis != dim)
    check(width > 0, "unique(): there are 0 sized dimensions, and they aren't selected")
    rows, order = x.movedim(dim, 0).reshape(count, width), None
    steps = torch.arange(count, device=x.device)
    if sort:

        def by_column(index: Integer, order: Tensor) -> tuple[Tensor]:
            return (pick(order, 0, ranking(pick(rows.select(1, width - 1 - index), 0, order), 0)),)

        (order,) = for_loop(width, by_column, (steps,))
        rows = rows.index_select(0, order)
    first, inverse, counts = _runs(run_starts(rows, 0).any(1), order)
    return x.index_select(dim, first), inverse, counts


@PATTERN.rewrites("_unique2")
def unique(x: Tensor, in_order: bool, wants_inverse: bool, wants_counts: bool) -> Any:
    if x.ndim and x.dtype == torch.int64 and "Unique" not in capabilities().lacks:
        return decline("one Unique says it")
    return _of_values(x, True, wants_inverse, wants_counts)


@PATTERN.rewrites("_unique")
def unique_without_counts(x: Tensor, in_order: bool, wants_inverse: bool) -> Any:
    return aten._unique2(x, in_order, wants_inverse, False)[:2]


@PATTERN.rewrites("unique_dim unique_dim_consecutive")
def unique_slices(x: Tensor, dim: int, *wishes: bool) -> Any:
    return _of_slices(x, dim, sort=operator_name() == "unique_dim")


@PATTERN.rewrites("unique_consecutive")
def consecutive(x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None) -> Any:
    if dim is None or (x.ndim == 1 and dim == 0):
        return _of_values(x, False, wants_inverse, wants_counts)
    return _of_slices(x, dim, sort=False)
