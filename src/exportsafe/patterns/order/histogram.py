import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.order._shared.bisection import bisect
from exportsafe.patterns.order._shared.ranking import tally
from exportsafe.rules import Pattern, assume, check, cond, decline, is_static, known

PATTERN = Pattern(
    "histogram",
    title="histc, histogram, histogramdd and a weighted bincount",
    cause="Only histc with a given range has a lowering, which compares each value with every edge.",
    cure="Each value's bin is computed as torch computes it, and the bins are summed by one scatter.",
)


def _sums(bins: Tensor, count: Any, weights: Tensor | None) -> Tensor:
    weights = torch.ones_like(bins) if weights is None else weights.reshape(bins.shape)
    return tally(weights.new_zeros(count), 0, bins, weights)


def _limits(
    values: Tensor, given: Sequence[Any] | None, margin: float, if_empty: Any
) -> tuple[Tensor, Tensor]:
    """The outer edges. An empty range is widened by `margin` on each side."""

    def numbers(pair: Sequence[Any]) -> list[Tensor]:
        return [torch.scalar_tensor(n, dtype=values.dtype, device=values.device) for n in pair]

    if given is None:
        low, high = cond(values.numel() > 0, lambda: [values.min(), values.max()], lambda: numbers(if_empty))
    else:
        low, high = numbers(given)
    check(low.isfinite() & high.isfinite() & (low <= high), "the histogram's range is not finite")
    widening = (low == high).to(values.dtype) * margin
    return low - widening, high + widening


@PATTERN.rewrites("histc")
def histc(x: Tensor, bins: int, lowest: Any, highest: Any) -> Tensor:
    values = x.reshape(x.numel())
    low, high = _limits(values, None if lowest == highest else (lowest, highest), 1, (lowest, highest))
    place = ((values - low) * bins / (high - low)).clamp(max=bins - 1)
    inside = (values >= low) & (values <= high)
    return _sums(torch.where(inside, place.long(), bins), bins + 1, None)[:bins].to(x.dtype)


def _even_edges(values: Tensor, bins: int, given: Sequence[float] | None) -> Tensor:
    """torch.linspace, which counts from the nearer end and rounds once."""
    low, high = _limits(values, given, 0.5, (0, 1))
    step = ((high - low) / bins).double()
    counts = torch.arange(bins + 1, dtype=torch.float64, device=values.device)
    edges = torch.where(counts < (bins + 1) // 2, low + step * counts, high - step * (bins - counts))
    return edges.to(values.dtype)


def _count(
    columns: Sequence[Tensor], edges: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Tensor:
    shape = [edge.shape[0] - 1 for edge in edges]
    cell, inside = torch.tensor(0), torch.tensor(True)
    for values, edge, bins in zip(columns, edges, shape, strict=True):
        check(bins > 0, "a histogram needs at least one bin")
        cell = cell * bins + (bisect(edge, values, right=True) - 1).clamp(max=bins - 1)
        inside = inside & (values >= edge[0]) & (values <= edge[-1])
    cells = math.prod(shape)
    counts = (
        _sums(torch.where(inside, cell, cells), cells + 1, weight)[:cells].to(columns[0].dtype).view(shape)
    )
    if density:
        counts = counts / counts.sum()
        for axis, edge in enumerate(edges):
            counts = counts / (edge[1:] - edge[:-1]).view(shape[axis], *[1] * (len(edges) - axis - 1))
    return counts


@PATTERN.rewrites("histogram.bin_ct histogram.bins_tensor")
def histogram(x: Tensor, bins: Any, *, range: Any = None, weight: Any = None, density: bool = False) -> Any:
    values = x.reshape(x.numel())
    edges = bins.clone() if isinstance(bins, Tensor) else _even_edges(values, bins, range)
    return _count([values], [edges], weight, density), edges


@PATTERN.rewrites("histogramdd histogramdd.int_bins histogramdd.TensorList_bins")
def histogramdd(x: Tensor, bins: Any, limits: Any, weight: Tensor | None, density: bool) -> Any:
    bins = [bins] * int(x.shape[-1]) if isinstance(bins, int) else bins
    check(x.shape[-1] == len(bins), "histogramdd(): bins must have one entry for each coordinate")
    columns = [x.select(-1, axis).flatten() for axis in range(len(bins))]
    edges = [
        n.clone()
        if isinstance(n, Tensor)
        else _even_edges(columns[i], n, limits and limits[2 * i : 2 * i + 2])
        for i, n in enumerate(bins)
    ]
    return _count(columns, edges, weight, density), edges


@PATTERN.rewrites("bincount")
def bincount(x: Tensor, weights: Tensor | None, least: Any) -> Any:
    if weights is None and is_static(least):
        return decline("it has no weights, and a fixed least length")
    check(x.ndim == 1 and (x >= 0).all(), "bincount only supports 1-d non-negative integral inputs")
    if weights is None or known(x.shape[0] == 0):
        weights = None
    elif weights.dtype != torch.float32:
        weights = weights.double()
    bins = x.long()
    count = torch.cat([bins + 1, bins.new_full([1], least)]).max().item()
    assume(count >= 0)
    return _sums(bins, count, weights)
