from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import HALVES, as_dtype, common_dtype, has_axes, working_dtype
from exportsafe.rules import Pattern, broadcast, decline, onnx_op, operator_name, while_loop

PATTERN = Pattern(
    "floor-division",
    title="Floor division, remainders and common divisors",
    cause="They are computed from a rounded floating-point quotient, which is one off near a multiple, and "
    "for integers past 2^24.",
    cure="Integers are divided as integers, and floats start from the exact remainder, as in torch.",
)


def _operands(a: Any, b: Any, exact_divisor: bool = False) -> tuple[Tensor, Tensor, torch.dtype]:
    """torch divides a half-precision tensor by a lone number without rounding that number first."""
    dtype = common_dtype(a, b)
    wide = working_dtype(dtype)
    divisor = as_dtype(b, wide if exact_divisor and not has_axes(b) else dtype)
    return as_dtype(a, dtype).to(wide), divisor.to(wide), dtype


def _binary(op_type: str, a: Tensor, b: Tensor, **attributes: Any) -> Tensor:
    return onnx_op(op_type, a, b, shape=broadcast(a, b)[0].shape, **attributes)


def _crosses_zero(rest: Tensor, divisor: Tensor) -> Tensor:
    return rest * divisor.sign() < 0


def _floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    rest = _binary("Mod", a, b, fmod=1)
    quotient = (a - rest) / b - _crosses_zero(rest, b).to(a.dtype)
    whole = quotient.floor()
    return torch.where(b == 0, a / b, whole + (quotient - whole > 0.5).to(a.dtype))


@PATTERN.rewrites("floor_divide floor_divide.Scalar")
def floor_divide(a: Any, b: Any) -> Any:
    if not common_dtype(a, b).is_floating_point:
        return decline("torch.onnx is right for integers")
    a, b, dtype = _operands(a, b, exact_divisor=True)
    return _floor_quotient(a, b).to(dtype)


@PATTERN.rewrites("div.Tensor_mode div.Scalar_mode")
def divide(a: Any, b: Any, *, rounding_mode: str | None) -> Any:
    if rounding_mode not in ("floor", "trunc"):
        return decline("it does not round")
    dtype = common_dtype(a, b)
    if rounding_mode == "trunc" and dtype.is_floating_point and (dtype not in HALVES or has_axes(b)):
        return decline("torch.onnx is right for truncating these floats")
    a, b, dtype = _operands(a, b, exact_divisor=True)
    if rounding_mode == "floor":
        return torch.floor_divide(a, b).to(dtype)
    return (a / b).trunc().to(dtype) if dtype.is_floating_point else _binary("Div", a, b)


@PATTERN.rewrites("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor) and not common_dtype(a, b).is_floating_point:
        return decline("torch.onnx is right for an integer tensor")
    a, b, dtype = _operands(a, b)
    if not dtype.is_floating_point:
        return _binary("Mod", a, b)
    rest = _binary("Mod", a, b, fmod=1)
    return torch.where(_crosses_zero(rest, b), rest + b, rest).to(dtype)


@PATTERN.rewrites("fmod.Tensor fmod.Scalar")
def fmod(a: Any, b: Any) -> Any:
    """The kernel takes integers through float64."""
    if common_dtype(a, b) != torch.int64:
        return decline("only int64 loses digits")
    a, b, _ = _operands(a, b)
    return a - _binary("Div", a, b) * b


def _euclid(a: Tensor, b: Tensor) -> Tensor:
    def step(larger: Tensor, smaller: Tensor) -> tuple[Tensor, Tensor]:
        done = smaller == 0
        return torch.where(done, larger, smaller), larger % (smaller + done)

    start = broadcast(a.abs(), b.abs())
    result = while_loop(lambda _, smaller: (smaller != 0).any(), step, start)[0]
    return result.view(start[0].shape).abs()


@PATTERN.rewrites("gcd lcm")
def common_divisor(a: Tensor, b: Tensor) -> Tensor:
    a, b, dtype = _operands(a, b)
    a, b = a.long(), b.long()
    divisor = _euclid(a, b)
    return (divisor if operator_name() == "gcd" else (a // (divisor + (divisor == 0)) * b).abs()).to(dtype)
