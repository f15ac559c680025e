from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced
from exportsafe.patterns.order._shared.ranking import along, pick, ranking, run_starts, tally
from exportsafe.rules import Integer, Pattern, check, cond, onnx_op, operator_name

PATTERN = Pattern(
    "order-statistic",
    title="median, kthvalue, mode and quantile",
    cause="The first three have no lowering. That of quantile relies on where TopK puts NaN, which ONNX "
    "leaves open.",
    cure="The value is picked from a stable sort. Where it occurs several times, kthvalue and mode may "
    "give the index of another occurrence than eager does, which torch leaves open.",
)


def _lane(x: Tensor, dim: int) -> tuple[Tensor, int]:
    x, dim = along(x, dim)
    check(x.shape[dim] > 0, f"Expected reduction dim {dim} to have non-zero size")
    return x, dim


def _result(x: Tensor, dim: int, index: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    value = pick(x, dim, index)
    return (value, index) if keepdim else (value.squeeze(dim), index.squeeze(dim))


def _first_largest(counts: Tensor, dim: int) -> Tensor:
    return onnx_op("ArgMax", counts, dtype=torch.int64, shape=replaced(counts.shape, dim, 1), axis=dim)


def _kth_index(x: Tensor, k: Integer, dim: int) -> Tensor:
    return ranking(x, dim, k=k).select(dim, -1).unsqueeze(dim)


@PATTERN.rewrites("kthvalue")
def kthvalue(x: Tensor, k: Integer, dim: int, keepdim: bool) -> Any:
    lane, dim = _lane(x, dim)
    check((k >= 1) & (k <= lane.shape[dim]), "kthvalue(): selected number k out of range")
    return _result(lane, dim, _kth_index(lane, k, dim), keepdim and x.ndim > 0)


@PATTERN.rewrites("median.dim nanmedian.dim")
def median(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    lane, dim = _lane(x, dim)
    size = lane.shape[dim]
    if not x.is_floating_point():
        index = _kth_index(lane, (size + 1) // 2, dim)
    elif operator_name() == "nanmedian":
        numbers = (lane == lane).sum(dim, keepdim=True)
        middle = torch.div(torch.where(numbers > 0, numbers, size) - 1, 2, rounding_mode="trunc")
        index = pick(ranking(lane, dim, k=(size + 1) // 2), dim, middle)
    else:
        first_nan = _first_largest(lane.isnan().int(), dim)
        index = torch.where(
            pick(lane, dim, first_nan).isnan(), first_nan, _kth_index(lane, (size + 1) // 2, dim)
        )
    return _result(lane, dim, index, keepdim and x.ndim > 0)


@PATTERN.rewrites("median nanmedian")
def median_of_all(x: Tensor) -> Tensor:
    nothing = torch.nan if x.is_floating_point() else torch.iinfo(x.dtype).min * (x.element_size() >= 4)
    return cond(x.numel() > 0, lambda: median(x.flatten(), 0, False)[0], lambda: x.new_full((), nothing))


@PATTERN.rewrites("mode")
def mode(x: Tensor, dim: int, keepdim: bool) -> Any:
    """The smallest of the commonest values, at its last occurrence."""
    lane, dim = _lane(x, dim)
    order = ranking(lane, dim)
    run = run_starts(pick(lane, dim, order), dim).cumsum(dim) - 1
    lengths = tally(torch.zeros_like(run), dim, run, torch.ones_like(run))
    last = pick(lengths.cumsum(dim), dim, _first_largest(lengths, dim)) - 1
    return _result(lane, dim, pick(order, dim, last), keepdim and x.ndim > 0)
