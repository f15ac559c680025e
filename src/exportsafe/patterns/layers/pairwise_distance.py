import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.numerics.ignored_argument import norm
from exportsafe.rules import Pattern, decline, is_static, known, onnx_op

PATTERN = Pattern(
    "pairwise-distance",
    title="cdist and pdist",
    cause="They have no lowering, except where torch itself turns them into a matrix product.",
    cure="They are norms of differences. Euclidean distances between many points are a product in float64.",
)
_FEW_POINTS = 25  # torch's own limit for taking differences
_BY_PRODUCT, _BY_DIFFERENCES = 1, 2


def _by_product(a: Tensor, b: Tensor) -> Tensor:
    """Needs no tensor of all differences. float64 absorbs the cancellation between close points."""
    dtype, a, b = a.dtype, a.double(), b.double()
    lengths = (a * a).sum(-1, keepdim=True) + (b * b).sum(-1).unsqueeze(-2)
    return (lengths - (a * 2) @ b.transpose(-1, -2)).to(dtype).relu().sqrt()


@PATTERN.rewrites("_cdist_forward")
def by_differences(a: Tensor, b: Tensor, p: float, mode: int | None = None) -> Tensor:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    if p == 0:
        return differences.abs().ceil().clamp(max=1).sum(-1)  # a NaN stays
    distances = norm(differences, p, [differences.ndim - 1])
    return distances.relu() if p == math.inf else distances  # the maximum of nothing is -inf


@PATTERN.rewrites("cdist")
def cdist(a: Tensor, b: Tensor, p: float, mode: int | None) -> Any:
    counts = a.shape[-2], b.shape[-2]
    few = all(known(count <= _FEW_POINTS) for count in counts)
    if p != 2 or mode == _BY_DIFFERENCES or (few and mode != _BY_PRODUCT) or a.dtype == torch.float64:
        return by_differences(a, b, p)
    if is_static(*a.shape, *b.shape) and a.numel() * b.numel():
        return decline("torch.onnx is right for fixed sizes")
    return _by_product(a, b)


@PATTERN.rewrites("pdist _pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    count = x.shape[0]
    steps = torch.arange(count, device=x.device)
    pairs = onnx_op("NonZero", steps[:, None] < steps, dtype=torch.int64, shape=[2, count * (count - 1) // 2])
    first, second = x.index_select(0, pairs[0]), x.index_select(0, pairs[1])
    return by_differences(first[:, None], second[:, None], p).flatten()
