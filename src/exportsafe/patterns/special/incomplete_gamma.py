import math

import torch
from torch import Tensor

from exportsafe.patterns.special._shared.evaluation import fitted, in_float64
from exportsafe.patterns.special.error_function import scaled_tail
from exportsafe.patterns.special.gamma_function import (
    FAR,
    HALF_LOG_TWO_PI,
    lgamma_of_one_more,
    stirling_remainder,
)
from exportsafe.rules import Pattern, broadcast, for_loop, operator_name

PATTERN = Pattern(
    "incomplete-gamma",
    title="igamma and igammac",
    cause="They have no lowering.",
    cure="A series and a continued fraction in loops that stop on convergence; "
    "a uniform expansion for large shapes.",
)
_LARGE_SHAPE = 2e4  # from here on, two terms of the uniform expansion are enough
_SMALL = 1.1  # up to here, the continued fraction converges slowly
_MOST_STEPS = 2000  # the slowest case takes about 9 * sqrt(_LARGE_SHAPE)


def _series(a: Tensor, x: Tensor, tolerance: float) -> Tensor:
    """The sum of x^n / ((a + 1) ... (a + n)) over n >= 1."""

    def step(index: int, term: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        term = term * x / (a + (index + 1))
        return term, total + term

    start = torch.ones_like(x), torch.zeros_like(x)
    return for_loop(_MOST_STEPS, step, start, lambda term, total: (term > total * tolerance).any())[1]


def _continued_fraction(a: Tensor, x: Tensor, tolerance: float) -> Tensor:
    """1 / (x + 1 - a - 1 (1 - a) / (x + 3 - a - ...)), as the sum of the differences of its convergents."""
    excess = x - a

    def step(index: int, ratio: Tensor, change: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        above = (a - (index + 1)) * (index + 1) * ratio
        ratio = 1 / (excess + (2 * index + 3) + above)
        change = -change * above * ratio
        return ratio, change, total + change

    first = 1 / (excess + 1)
    start = first, first.clone(), first.clone()
    return for_loop(
        _MOST_STEPS, step, start, lambda _, change, total: (change.abs() > total * tolerance).any()
    )[2]


def _log_leading_factor(a: Tensor, x: Tensor) -> Tensor:
    """log(x^a / gamma(a + 1)) - x; for a large shape, the large terms are cancelled first."""
    excess = (x - a) / a
    log_ratio = torch.where(excess.abs() < 0.5, excess.log1p(), (x / a).log())
    far = a * (log_ratio - excess) - a.log() / 2 - HALF_LOG_TWO_PI - stirling_remainder(a, torch.float64)
    near_one = torch.where(a < FAR - 1, a, a - 1)
    near = (
        a * x.log() - x - lgamma_of_one_more(near_one, torch.float64) - torch.where(a < FAR - 1, 0, a.log())
    )
    return torch.where(a < FAR, near, far)


def _uniform_tail(a: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """The smaller of the two results, by Temme's expansion. It is zero outside the range of the fits."""
    excess = ((x - a) / a).clamp(-0.5, 0.5)
    distance = (fitted("temme_eta", excess) * excess).abs() * (a / 2).sqrt()
    terms = fitted("temme_0", excess, dtype) + fitted("temme_1", excess, dtype) / a
    terms = torch.where(x < a, -terms, terms) / (a * (2 * math.pi)).sqrt()
    return (-distance * distance).exp() * (scaled_tail(distance, dtype) / 2 + terms)


@PATTERN.rewrites("igamma igammac")
@in_float64
def regularized(a: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    upper = operator_name() == "igammac"
    a, x = broadcast(a, x)
    tolerance = 1e-17 if dtype == torch.float64 else 1e-10
    ordinary = (a > 0) & (a < _LARGE_SHAPE) & (x > 0) & (x < math.inf)
    below = (x < a) | (x < _SMALL)
    # Elements that a loop is not for get arguments on which it stops at once.
    shape = torch.where(ordinary, a, 1)
    series = _series(shape, torch.where(ordinary & below, x, 0), tolerance)
    fraction = _continued_fraction(shape, torch.where(ordinary & ~below, x, 1e30), tolerance)
    log_factor = _log_leading_factor(a, x)
    # The logarithm of whichever result is computed directly, so that expm1 gives the other.
    log = log_factor + torch.where(below, series.log1p(), (a * fraction).log())
    log = torch.where(a < _LARGE_SHAPE, log, _uniform_tail(a, x, dtype).log())
    is_direct = ~below if upper else below
    result = torch.where(is_direct, log.exp(), -log.expm1())
    if upper:
        result = torch.where((a < 1) & below, _upper_for_small_shape(a, x), result)

    none, whole = (1.0, 0.0) if upper else (0.0, 1.0)
    result = torch.where(x == math.inf, whole, result)
    result = torch.where(a == math.inf, torch.where(x == math.inf, math.nan, x.new_full((), none)), result)
    result = torch.where(x == 0, none, result)
    result = torch.where(a == 0, torch.where(x > 0, x.new_full((), whole), math.nan), result)
    return torch.where((a < 0) | (x < 0), math.nan, result)


def _upper_for_small_shape(a: Tensor, x: Tensor) -> Tensor:
    """The upper result is about as small as the shape, so every term here is too."""
    total = torch.zeros_like(x)
    for n in range(19, 0, -1):
        total = (total + 1 / (a + n)) * x * (-1 / n)
    log = a * x.log() - lgamma_of_one_more(a, torch.float64)
    return -log.expm1() - log.exp() * a * total
