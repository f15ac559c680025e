"""Exact samplers in float64, built on uniform and normal draws."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.randomness._shared.streams import before_free_draw
from exportsafe.rules import onnx_op, while_loop


def _draw(op_type: str, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
    before_free_draw()
    return onnx_op(op_type, torch.zeros(shape, dtype=dtype))


def uniform(shape: Sequence[Any], dtype: torch.dtype = torch.float64) -> Tensor:
    """In [0, 1)."""
    return _draw("RandomUniformLike", shape, dtype)


def normal(shape: Sequence[Any], dtype: torch.dtype = torch.float64) -> Tensor:
    return _draw("RandomNormalLike", shape, dtype)


def exponential(shape: Sequence[Any]) -> Tensor:
    return -uniform(shape).clamp(min=2.0**-64).log()


def integers(shape: Sequence[Any], low: Any, span: Any) -> Tensor:
    """From `low` on. A span past 2^31 takes two draws; the bias is then at most span / 2^63."""
    if isinstance(span, int) and span <= 2**31:
        return (uniform(shape) * span).long() + low
    bits = (uniform(shape) * 2**32).long() * 2**31 + (uniform(shape) * 2**31).long()
    if isinstance(span, int) and span >= 2**63:
        return bits + low if span == 2**63 else _wide_integers(bits, low, span)
    return bits % span + low


def _wide_integers(bits: Tensor, low: int, span: int) -> Tensor:
    """Draws any int64 until it is in range, which more than half are."""

    def redraw(found: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
        fresh = integers(bits.shape, 0, 2**63) * 2 + integers(bits.shape, 0, 2)
        found = torch.where(missing, fresh, found)
        return found, (found < low) | (found > low + span - 1)

    return while_loop(lambda _, missing: missing.any(), redraw, [bits, torch.ones_like(bits).bool()])[0]


def gamma(concentration: Tensor) -> Tensor:
    """Marsaglia and Tsang's rejection method; below 1, a draw for one more is scaled down."""
    shape, small = concentration.shape, concentration < 1
    d = concentration + small - 1 / 3

    def attempt(found: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
        x = normal(shape)
        v = (1 + x / (9 * d).sqrt()) ** 3
        rejected = (v <= 0) | (-exponential(shape) >= x * x / 2 + d * (1 - v + v.log()))
        return torch.where(missing, d * v, found), missing & rejected

    found, _ = while_loop(lambda _, missing: missing.any(), attempt, [d, d > 0])
    return found * torch.where(small, (-exponential(shape) / concentration).exp(), 1)


def binomial(trials: Tensor, p: Tensor) -> Tensor:
    """Counts uniform numbers below p by bisection: their median has a beta distribution."""

    def halve(count: Tensor, left: Tensor, p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rank = ((left + 1) / 2).floor()
        lower = gamma(rank.clamp(min=1))
        median = lower / (lower + gamma(left + 1 - rank))
        below = median < p
        return (
            count + rank * below,
            torch.where(below, left - rank, rank - 1).relu(),
            torch.where(below, (p - median) / (1 - median), p / median),
        )

    start = [torch.zeros_like(trials), trials, p]
    return while_loop(lambda _, left, p: ((left >= 1) & left.isfinite()).any(), halve, start)[0]


def poisson(rate: Tensor) -> Tensor:
    """Counts arrivals before time `rate`, many at a jump; those in a jump past it are binomial."""

    def jump(count: Tensor, time: Tensor, trials: Tensor, p: Tensor) -> tuple[Tensor, ...]:
        arrivals = time.floor().clamp(min=1)
        taken = gamma(arrivals)
        inside, overshot = taken < time, (taken >= time) & (time > 0)
        return (
            count + torch.where(inside, arrivals, 0),
            torch.where(inside, time - taken, 0),
            torch.where(overshot, arrivals - 1, trials),
            torch.where(overshot, time / taken, p),
        )

    zeros = torch.zeros_like(rate)
    count, _, trials, p = while_loop(
        lambda _, time, *rest: (time > 0).any(), jump, [zeros, rate, zeros, zeros]
    )
    return count + binomial(trials, p)
