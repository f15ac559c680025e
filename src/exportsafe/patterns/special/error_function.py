import math

import torch
from torch import Tensor

from exportsafe.patterns.special._shared.evaluation import fitted, in_float64
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "error-function",
    title="The tails and inverses of erf: erfc, erfcx, log_ndtr, erfinv, ndtri",
    cause="The tails are taken as 1 - erf(x), which is all rounding from about x = 4. "
    "The inverses have no lowering.",
    cure="Fitted polynomials that keep their relative accuracy over the whole range.",
)
_CENTRE = 6.25  # of -log(1 - y^2), up to which one fit of erfinv holds


def scaled_tail(size: Tensor, dtype: torch.dtype) -> Tensor:
    """erfcx, for an argument that is not negative."""
    return fitted("erfcx", 4 / (size + 4), dtype) / (size + 0.5)


@PATTERN.rewrites("erfc special_erfc")
@in_float64
def erfc(x: Tensor, dtype: torch.dtype) -> Tensor:
    tail = scaled_tail(x.abs(), dtype) * (-x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


@PATTERN.rewrites("special_erfcx")
@in_float64
def erfcx(x: Tensor, dtype: torch.dtype) -> Tensor:
    tail = scaled_tail(x.abs(), dtype)
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


@PATTERN.rewrites("special_log_ndtr")
@in_float64
def log_ndtr(x: Tensor, dtype: torch.dtype) -> Tensor:
    tail, exponent = scaled_tail(x.abs() * math.sqrt(0.5), dtype) / 2, x * -0.5 * x
    return torch.where(x < 0, tail.log() + exponent, (-tail * exponent.exp()).log1p())


def _inverse(y: Tensor, gap: Tensor, dtype: torch.dtype) -> Tensor:
    """erfinv(y), given 1 - y^2 as exactly as the caller knows it."""
    depth = -gap.log()
    root = depth.sqrt()
    tail = fitted("erfinv_tail", 1 / root, dtype) * root
    ratio = torch.where(depth < _CENTRE, fitted("erfinv_centre", depth, dtype), tail)
    return ratio * y


@PATTERN.rewrites("erfinv")
@in_float64
def erfinv(y: Tensor, dtype: torch.dtype) -> Tensor:
    return _inverse(y, (1 - y) * (1 + y), dtype)


@PATTERN.rewrites("special_ndtri")
@in_float64
def ndtri(p: Tensor, dtype: torch.dtype) -> Tensor:
    return _inverse(2 * p - 1, 4 * p * (1 - p), dtype) * math.sqrt(2)
