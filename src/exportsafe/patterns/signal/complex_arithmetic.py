import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.indexing._shared.layout import origin, worth_tuning
from exportsafe.patterns.signal._shared.planes import Planes, complex_dtype, join, split
from exportsafe.rules import Pattern, Tier, broadcast, cond, decline, onnx_op

aten = torch.ops.aten
PATTERN = Pattern(
    "complex-arithmetic",
    title="Arithmetic and comparisons on complex tensors",
    cause="Few operators have a complex lowering, and those take neither complex numbers nor real tensors.",
    cure="Each operator is written on the real and imaginary parts, after torch's type promotion.",
)
_LEAST_POWER = 2.0**-100  # from here on, what float32 loses of the smaller part's square does not count


def _operands(x: Any, y: Any) -> tuple[Planes, Planes]:
    dtype = complex_dtype(x, y).to_real()
    return split(x, dtype), split(y, dtype)


def product(x: Planes, y: Planes) -> Planes:
    """Also for a real factor: its zero imaginary part decides the signs of zeros, and so their phase."""
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def quotient(x: Planes, y: Planes) -> Planes:
    """The divisor is scaled to about 1, so that its square neither overflows nor underflows."""
    scale, largest = torch.maximum(y[0].abs(), y[1].abs()), torch.finfo(y[0].dtype).max
    c, d = (part.clamp(-largest, largest) / scale.clamp(max=largest) for part in y)
    norm = c * c + d * d
    real, imag = product(x, (c / norm, -d / norm))
    return torch.where(scale == 0, x[0], real) / scale, torch.where(scale == 0, x[1], imag) / scale


def _scaled(y: Planes, alpha: Any) -> Planes:
    is_one = isinstance(alpha, (int, float, complex)) and alpha == 1
    return y if is_one else product(y, split(alpha, y[0].dtype))


@PATTERN.rewrites("add.Tensor add.Scalar", priority=Tier.COMPLEX)
def add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), other = _operands(x, y)
    c, d = _scaled(other, alpha)
    return join(a + c, b + d)


@PATTERN.rewrites("sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", priority=Tier.COMPLEX)
def subtract(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), other = _operands(x, y)
    c, d = _scaled(other, alpha)
    return join(a - c, b - d)


@PATTERN.rewrites("rsub.Tensor rsub.Scalar", priority=Tier.COMPLEX)
def subtract_from(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return subtract(y, x, alpha)


@PATTERN.rewrites("mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", priority=Tier.COMPLEX)
def multiply(x: Any, y: Any) -> Tensor:
    return join(*product(*_operands(x, y)))


@PATTERN.rewrites("divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar", priority=Tier.COMPLEX)
@PATTERN.rewrites("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", priority=Tier.COMPLEX)
def divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        return decline("complex numbers cannot be rounded")
    (a, b), (c, d) = _operands(x, y)
    if isinstance(y, complex) or (isinstance(y, Tensor) and y.is_complex()):
        return join(*quotient((a, b), (c, d)))
    return join((a + b * 0) / c, (b - a * 0) / c)  # the zeros spread NaN and set signs as torch does


@PATTERN.rewrites("reciprocal", priority=Tier.COMPLEX)
def reciprocal(z: Tensor) -> Tensor:
    return join(*quotient(*_operands(1, z)))


@PATTERN.rewrites("_conj _conj_physical conj_physical _conj_copy", priority=Tier.COMPLEX)
def conjugate(z: Tensor) -> Tensor:
    real, imag = split(z)
    return join(real, -imag)


def _is_finite(power: Tensor) -> Tensor:
    """For values that are not negative. A sum that overflows gives False too."""
    return onnx_op("ReduceSum", power, keepdims=0, shape=[]) < math.inf


@PATTERN.rewrites("abs", priority=Tier.COMPLEX)
def magnitude(z: Tensor) -> Tensor:
    real, imag = split(z)
    if z.dtype != torch.complex64 or not worth_tuning(z.numel()):
        return torch.hypot(real, imag)
    power = real * real + imag * imag
    underflows = (power < _LEAST_POWER) ^ ((real == 0) & (imag == 0))
    return cond(_is_finite(power) & ~underflows.any(), power.sqrt, lambda: torch.hypot(real, imag))


@PATTERN.rewrites("pow.Tensor_Scalar square", priority=Tier.IDIOM)
def squared_magnitude(size: Tensor, exponent: Any = 2) -> Any:
    """`z.abs() ** 2` takes no root."""
    op, args, _ = origin(size)
    if op is not aten.abs.default or not args[0].is_complex() or not worth_tuning(size.numel()):
        return decline("it is no power of the magnitude of a large complex tensor")
    if not isinstance(exponent, (int, float)) or exponent != 2:
        return decline("it is no square")
    real, imag = split(args[0])
    power = real * real + imag * imag
    # The magnitude is infinite even where the other part is NaN.
    return cond(_is_finite(power), lambda: power, lambda: torch.hypot(real, imag).square())


@PATTERN.rewrites("angle", priority=Tier.COMPLEX)
def angle(z: Tensor) -> Tensor:
    real, imag = split(z)
    return torch.atan2(imag, real)


@PATTERN.rewrites("sgn", priority=Tier.COMPLEX)
def sign(z: Tensor) -> Tensor:
    (real, imag), size = split(z), z.abs()
    size = torch.where(size == 0, 1, size)
    return join(real / size, imag / size)


@PATTERN.rewrites("complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return join(*broadcast(real, imag))


@PATTERN.rewrites("polar")
def polar(size: Tensor, phase: Tensor) -> Tensor:
    return join(size * phase.cos(), size * phase.sin())


@PATTERN.rewrites("eq.Tensor eq.Scalar", priority=Tier.COMPLEX)
def equal(x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _operands(x, y)
    return (a == c) & (b == d)


@PATTERN.rewrites("ne.Tensor ne.Scalar", priority=Tier.COMPLEX)
def not_equal(x: Any, y: Any) -> Tensor:
    return ~equal(x, y)


@PATTERN.rewrites("isnan", priority=Tier.COMPLEX)
def is_nan(z: Tensor) -> Tensor:
    return torch.logical_or(*map(torch.isnan, split(z)))


@PATTERN.rewrites("isinf", priority=Tier.COMPLEX)
def is_infinite(z: Tensor) -> Tensor:
    return torch.logical_or(*map(torch.isinf, split(z)))


@PATTERN.rewrites("isfinite", priority=Tier.COMPLEX)
def is_finite(z: Tensor) -> Tensor:
    return torch.logical_and(*map(torch.isfinite, split(z)))


@PATTERN.rewrites("lerp.Tensor lerp.Scalar", priority=Tier.COMPLEX)
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return start + (end - start) * weight
