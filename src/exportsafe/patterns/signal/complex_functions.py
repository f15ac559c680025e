import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared.planes import Planes, cast, complex_dtype, join, split
from exportsafe.patterns.signal.complex_arithmetic import product, quotient
from exportsafe.rules import Pattern, Tier, operator_name

PATTERN = Pattern(
    "complex-functions",
    title="exp, log, powers and trigonometry of complex tensors",
    cause="They have no lowering.",
    cure="They are written on the real and imaginary parts, with torch's branch cuts.",
)
Function = Callable[[Tensor, Tensor], Planes]
_FLAT_TANH = 40.0  # from here on, tanh rounds to 1 in float64


def _times(size: Tensor, factor: Tensor) -> Tensor:
    """A product in which zero beats infinity, so that the axes map to the axes."""
    return torch.where(factor == 0, 1, size) * factor


def _exp(a: Tensor, b: Tensor) -> Planes:
    size = a.exp()
    return size * b.cos(), _times(size, b.sin())


def _expm1(a: Tensor, b: Tensor) -> Planes:
    half = (b / 2).sin()
    return a.expm1() * b.cos() - 2 * half * half, a.exp() * b.sin()


def _log(a: Tensor, b: Tensor) -> Planes:
    size, large, small = torch.hypot(a, b), torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    near_one = ((large - 1) * (large + 1) + small * small).log1p() / 2
    return torch.where((size - 1).abs() < 0.5, near_one, size.log()), torch.atan2(b, a)


def _log1p(a: Tensor, b: Tensor) -> Planes:
    size = torch.hypot(a + 1, b)
    near_one = (a * (a + 2) + b * b).log1p() / 2
    return torch.where((size - 1).abs() < 0.5, near_one, size.log()), torch.atan2(b, a + 1)


def _sqrt(a: Tensor, b: Tensor) -> Planes:
    large = (a.abs() / 2 + torch.hypot(a, b) / 2).sqrt()
    small = torch.where(b.isinf(), large, b.abs() / torch.where(large == 0, 1, 2 * large))
    return torch.where(a < 0, small, large), torch.where(a < 0, large, small).copysign(b)


def _sinh(a: Tensor, b: Tensor) -> Planes:
    return a.sinh() * b.cos(), _times(a.cosh(), b.sin())


def _cosh(a: Tensor, b: Tensor) -> Planes:
    return a.cosh() * b.cos(), _times(a.sinh(), b.sin())


def _tanh(a: Tensor, b: Tensor) -> Planes:
    near, cos = a.clamp(-_FLAT_TANH, _FLAT_TANH), b.cos()
    below = near.sinh() * near.sinh() + cos * cos
    decay = (2 * (near.abs() - a.abs())).exp()
    return near.sinh() * near.cosh() / below, b.sin() * cos / below * decay


def _asin(a: Tensor, b: Tensor) -> Planes:
    """This and the next two are Kahan's forms, in which nothing cancels."""
    (p, q), (r, s) = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return torch.atan2(a, p * r - q * s), (p * s - q * r).asinh()


def _acos(a: Tensor, b: Tensor) -> Planes:
    (p, q), (r, s) = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return 2 * torch.atan2(p, r), (r * q - s * p).asinh()


def _acosh(a: Tensor, b: Tensor) -> Planes:
    (p, q), (r, s) = _sqrt(a - 1, b), _sqrt(a + 1, b)
    return (p * r + q * s).asinh(), 2 * torch.atan2(q, r)


def _atanh(a: Tensor, b: Tensor) -> Planes:
    size = a.abs()
    real = (4 * size / ((1 - size) * (1 - size) + b * b)).log1p() / 4
    return real.copysign(a), torch.atan2(2 * b, (1 - a) * (1 + a) - b * b) / 2


def _rotated(function: Function) -> Function:
    """f(iz) / i, which turns sinh into sin, and asin into asinh."""

    def rotated(a: Tensor, b: Tensor) -> Planes:
        real, imag = function(-b, a)
        return imag, -real

    return rotated


def _log_to_base(base: float) -> Function:
    def log(a: Tensor, b: Tensor) -> Planes:
        real, imag = _log(a, b)
        return real / math.log(base), imag / math.log(base)

    return log


def _inverse(a: Tensor, b: Tensor) -> Planes:
    return quotient(split(1, a.dtype), (a, b))


def _sigmoid(a: Tensor, b: Tensor) -> Planes:
    real, imag = _exp(-a, -b)
    return _inverse(real + 1, imag)


def _sinc(a: Tensor, b: Tensor) -> Planes:
    turned, zero = (a * math.pi, b * math.pi), (a == 0) & (b == 0)
    real, imag = quotient(_rotated(_sinh)(*turned), turned)
    return torch.where(zero, 1, real), torch.where(zero, 0, imag)


_FUNCTIONS: dict[str, Function] = {
    "exp2": lambda a, b: _exp(a * math.log(2), b * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rsqrt": lambda a, b: _inverse(*_sqrt(a, b)),
    "sigmoid": _sigmoid,
    "sinc": _sinc,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda a, b: _cosh(-b, a),
    "tan": _rotated(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _rotated(_atanh),
    "asinh": _rotated(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}


@PATTERN.rewrites(*_FUNCTIONS, priority=Tier.COMPLEX)
def in_float64(z: Tensor) -> Tensor:
    return cast(join(*_FUNCTIONS[operator_name()](*split(z, torch.float64))), z.dtype)


@PATTERN.rewrites("exp", priority=Tier.COMPLEX)
def exp(z: Tensor) -> Tensor:
    return join(*_exp(*split(z)))


# The exponents for which torch does not go through the logarithm.
_POWERS: dict[complex, Callable[[Tensor], Tensor]] = {
    0: torch.ones_like,
    1: torch.clone,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    0.5: torch.sqrt,
    -0.5: torch.rsqrt,
    -1: torch.reciprocal,
    -2: lambda z: (z * z).reciprocal(),
}


@PATTERN.rewrites("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", priority=Tier.COMPLEX)
def power(base: Any, exponent: Any) -> Tensor:
    dtype = complex_dtype(base, exponent)
    if isinstance(exponent, (int, float, complex)) and exponent in _POWERS:
        return _POWERS[exponent](cast(base, dtype))
    real, imag = product(_log(*split(base, torch.float64)), split(exponent, torch.float64))
    return cast(join(*_exp(real, torch.where(real == -math.inf, 0, imag))), dtype)
