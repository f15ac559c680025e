import math

import torch
from torch import Tensor

from exportsafe.patterns.special._shared.evaluation import fitted, horner, in_float64, sine
from exportsafe.rules import Pattern, operator_name

PATTERN = Pattern(
    "bessel-function",
    title="The Bessel and Airy functions",
    cause="They have no lowering.",
    cure="A polynomial near zero, and a fitted amplitude and phase further out.",
)
_FAR, _FAR_FOR_K = 8, 2  # where the fits change
_AIRY_NEAR = (-5, 2)
_AIRY_LAST = 103.892  # torch gives zero from here on, a little before float64 would


def _i_series(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    count = 22 if dtype == torch.float64 else 16
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]
    series = horner(terms, x * x / 4)
    return series * x / 2 if order else series


def _i_far(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    scaled = fitted(f"i{order}_far", 1 / x.abs(), dtype) / x.abs().sqrt()
    return scaled * x.sign() if order else scaled


def _k_near(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    singular = x.log() * _i_series(order, x, dtype)
    if order:
        return fitted("k1", x * x, dtype) / x.abs() + torch.where(x == 0, 0, singular)
    return fitted("k0", x * x, dtype) - singular


def _k_far(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    return fitted(f"k{order}_far", 1 / x, dtype) / x.sqrt()


def _wave(prefix: str, suffix: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of sqrt(2) (P + iQ) exp(i (x - pi / 4)). An oscillating function needs every term."""
    square = 1 / (x * x)
    p, q = fitted(f"{prefix}p{suffix}", square), fitted(f"{prefix}q{suffix}", square) / x
    cos, sin = x.cos(), x.sin()
    return p * (cos + sin) - q * (sin - cos), p * (sin - cos) + q * (cos + sin)


def _j_near(order: int, x: Tensor) -> Tensor:
    return fitted("j1", x * x) * x if order else fitted("j0", x * x)


def _order() -> int:
    return int("1" in operator_name())


@PATTERN.rewrites("i0 special_i1 special_modified_bessel_i0 special_modified_bessel_i1")
@in_float64
def i(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    growth = x.abs().exp()
    if dtype != torch.float64:  # torch's exponential overflows before the product would
        growth = growth.float().double()
    return torch.where(x.abs() < _FAR, _i_series(order, x, dtype), _i_far(order, x, dtype) * growth)


@PATTERN.rewrites("special_i0e special_i1e")
@in_float64
def scaled_i(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    near = _i_series(order, x, dtype) * (-x.abs()).exp()
    return torch.where(x.abs() < _FAR, near, _i_far(order, x, dtype))


@PATTERN.rewrites("special_modified_bessel_k0 special_modified_bessel_k1")
@in_float64
def k(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    return torch.where(x < _FAR_FOR_K, _k_near(order, x, dtype), _k_far(order, x, dtype) * (-x).exp())


@PATTERN.rewrites("special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1")
@in_float64
def scaled_k(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    return torch.where(x < _FAR_FOR_K, _k_near(order, x, dtype) * x.exp(), _k_far(order, x, dtype))


@PATTERN.rewrites("special_bessel_j0 special_bessel_j1")
@in_float64
def j(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    size = x.abs()
    far = _wave("", str(order), size)[order] / (size.sqrt() * math.sqrt(math.pi))
    return torch.where(size < _FAR, _j_near(order, x), far * x.sign() if order else far)


@PATTERN.rewrites("special_bessel_y0 special_bessel_y1")
@in_float64
def y(x: Tensor, dtype: torch.dtype) -> Tensor:
    order = _order()
    far = _wave("", str(order), x)[1 - order] / (x.sqrt() * math.sqrt(math.pi))
    singular, regular = x.log() * _j_near(order, x), fitted(f"y{order}", x * x)
    if order:
        singular, regular, far = torch.where(x == 0, 0, singular) - 1 / x.abs(), regular * x, -far
    return torch.where(x < _FAR, regular + singular * (2 / math.pi), far)


@PATTERN.rewrites("special_spherical_bessel_j0")
@in_float64
def spherical_j0(x: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, sine(x) / x))


@PATTERN.rewrites("special_airy_ai")
@in_float64
def airy_ai(x: Tensor, dtype: torch.dtype) -> Tensor:
    root = x.abs().sqrt()
    phase = x.abs() * root * (2 / 3)
    decay = fitted("airy_decay", 1 / phase, dtype) * (-phase).exp()
    wave = _wave("airy_", "", phase)[0] / math.sqrt(2 * math.pi)
    far = torch.where(x < 0, wave, decay) / root.sqrt()
    result = torch.where((x > _AIRY_NEAR[0]) & (x < _AIRY_NEAR[1]), fitted("airy", x), far)
    return torch.where(x > _AIRY_LAST, x - x, result)  # NaN at infinity
