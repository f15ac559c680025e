import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import (
    as_dtype,
    axes_of,
    common_dtype,
    floating,
    is_negative,
    sign_factor,
)
from exportsafe.patterns.dtypes._shared.float_encoding import encode
from exportsafe.rules import ExportError, Pattern, decline

PATTERN = Pattern(
    "float-bits",
    title="copysign, signbit, frexp, nextafter and hash_tensor",
    cause="ONNX cannot read the bits of a float, so most have no lowering, and signbit misses -0.0.",
    cure="Sign, exponent and mantissa are found by exact arithmetic. Every NaN counts as positive.",
)


@PATTERN.rewrites("signbit")
def signbit(x: Tensor) -> Any:
    return is_negative(x) if x.is_floating_point() else decline("the tensor holds no floats")


@PATTERN.rewrites("copysign.Tensor copysign.Scalar")
@floating
def copysign(x: Tensor, sign: Tensor) -> Tensor:
    return x.abs() * sign_factor(sign)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """x * 2 ** exponent, where that power alone may be out of range."""
    half = (exponent * 0.5).floor()
    return x * half.exp2() * (exponent - half).exp2()


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """frexp in float64. The logarithm may be one off, which the mantissa then shows."""
    ordinary = (x != 0) & (x.abs() < math.inf)
    guess = torch.where(ordinary, (x.abs().log() / math.log(2)).floor() + 1, 0)
    size = _scaled(x.abs(), -guess)
    exponent = guess + ((size >= 1) & ordinary).double() - ((size < 0.5) & ordinary).double()
    return _scaled(x, -exponent), exponent


@PATTERN.rewrites("frexp.Tensor")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = _split(x.double())
    return mantissa.to(x.dtype), exponent.int()


@PATTERN.rewrites("nextafter")
def nextafter(x: Tensor, goal: Tensor) -> Tensor:
    dtype = common_dtype(x, goal)
    limits = torch.finfo(dtype)
    x, goal = as_dtype(x, dtype).double(), as_dtype(goal, dtype).double()
    direction = (goal > x).double() - (goal < x).double()
    mantissa, exponent = _split(x)
    exponent = exponent - (mantissa * direction == -0.5).double()  # steps are finer below a power of two
    step = torch.where(x == 0, 0, (exponent - 1).exp2()).clamp(min=limits.tiny) * limits.eps
    moved = torch.where(x.abs() == math.inf, x.clamp(limits.min, limits.max), x + direction * step)
    return torch.where((x != goal) & ~goal.isnan(), moved, goal).to(dtype)


@PATTERN.rewrites("hash_tensor")
def hash_tensor(x: Tensor, dim: Sequence[int], *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements' bits: each bit of the result is the parity of a count."""
    if mode != 0:
        raise ExportError(f"hash_tensor has no ONNX form for mode={mode}", "use mode=0", PATTERN.id)
    bits, axes = encode(x.double()) if x.is_floating_point() else x.long(), axes_of(x, dim)
    places = torch.ones((), dtype=torch.int64, device=x.device) << torch.arange(64, device=x.device)
    is_set = bits[..., None] & places != 0
    parity = is_set.sum(axes, keepdim) % 2 if axes else is_set
    return (parity * places).sum(-1).to(torch.uint64)
