"""The quantiles among the order statistics."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.compat.behaviour import quantile_ranks_in_float64
from exportsafe.patterns.order._shared.ranking import along, pick, ranking
from exportsafe.patterns.order.order_statistic import PATTERN
from exportsafe.rules import check, operator_name

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}


@PATTERN.rewrites("quantile quantile.scalar nanquantile nanquantile.scalar")
def quantile(x: Tensor, q: Any, dim: int | None, keepdim: bool, *, interpolation: str = "linear") -> Tensor:
    if not isinstance(q, Tensor):
        q = torch.scalar_tensor(q, dtype=x.dtype, device=x.device)
    check(
        x.dtype in (torch.float32, torch.float64) and q.dtype == x.dtype and q.ndim <= 1,
        "quantile() takes float or double values, and a scalar or 1D q of the same dtype",
    )
    check(interpolation in ("linear", "midpoint", *_ROUNDINGS), "quantile(): unknown interpolation")
    check(x.numel() > 0, "quantile() input tensor must be non-empty")
    check(((q >= 0) & (q <= 1)).all(), "quantile() q values must be in the range [0, 1]")
    if dim is None or not x.ndim:
        lanes = x.reshape(*[1] * (x.ndim * keepdim), x.numel())
    else:
        dim = along(x, dim)[1]
        lanes = x.unsqueeze(-1).transpose(dim, -1) if keepdim else x.movedim(dim, -1)
    axis, last = lanes.ndim - 1, lanes.shape[-1] - 1
    ordered = pick(lanes, axis, ranking(lanes, axis))
    q = q.double() if quantile_ranks_in_float64() else q
    if operator_name() == "nanquantile":
        ranks = (q * ((lanes == lanes).sum(-1, keepdim=True) - 1)).clamp(min=0)
    else:
        ranks = torch.where(ordered.select(-1, -1).unsqueeze(-1).isnan(), last, q * last)
    if interpolation in _ROUNDINGS:
        result = pick(ordered, axis, _ROUNDINGS[interpolation](ranks).long())
    else:
        below, above = (pick(ordered, axis, rank.long()) for rank in (ranks.floor(), ranks.ceil()))
        weight = ranks - ranks.floor() if interpolation == "linear" else torch.full_like(ranks, 0.5)
        weight, gap = weight.to(x.dtype), above - below
        result = torch.where(weight < 0.5, below + weight * gap, above - (1 - weight) * gap)
    return result.movedim(-1, 0) if q.ndim else result.squeeze(-1)
