import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import axes_of, floating, reduce, widened
from exportsafe.rules import Pattern, assumes_finite, decline, onnx_op, operator_name, produced_by

aten = torch.ops.aten
PATTERN = Pattern(
    "stable-formula",
    title="log1p, expm1, logaddexp, log-sigmoid and losses on logits",
    cause="They are written as their textbook formulas, which lose every digit near zero and overflow far "
    "from it.",
    cure="Each is written in a form that keeps its relative error small over the whole range.",
)


def softplus(x: Tensor) -> Tensor:
    """Only a negative number is exponentiated, so no runtime can overflow."""
    return x.relu() + onnx_op("Softplus", -x.abs())


@PATTERN.rewrites("log1p")
@floating
def log1p(x: Tensor) -> Tensor:
    """Adds back what the rounding of 1 + x dropped. That is exactly 0 at both ends of the clamp."""
    near = x.clamp(-0.5, 1)
    rounded = near + 1
    return (x + 1).log() + (near - (rounded - 1)) / rounded


@PATTERN.rewrites("expm1")
@floating
def expm1(x: Tensor) -> Tensor:
    power = x.exp()
    return torch.where(x.abs() < 0.5, (x * 0.5).tanh() * (power + 1), power - 1)


def _gap(a: Tensor, b: Tensor) -> Tensor:
    gap = -(a - b).abs()
    return gap if assumes_finite() else torch.where(a == b, 0, gap)  # two equal infinities would give NaN


@PATTERN.rewrites("logaddexp")
@floating
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) + onnx_op("Softplus", _gap(a, b))


@PATTERN.rewrites("logaddexp2")
@floating
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) + _gap(a, b).exp2().log1p() / math.log(2)


@PATTERN.rewrites("log_sigmoid")
@floating
def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-x)


@PATTERN.rewrites("log_sigmoid_forward")
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    return log_sigmoid(x), (-x.abs()).exp()


@PATTERN.rewrites("log")
def log_of_sigmoid(x: Tensor) -> Any:
    """The Sigmoid kernel is exact to 1e-7 absolute, which the logarithm magnifies."""
    op, args, _ = produced_by(x)
    if op is not aten.sigmoid.default or x.dtype != torch.float32:
        return decline("the argument is no float32 sigmoid")
    return ((-args[0].float()).exp() + 1).reciprocal().log()


@PATTERN.rewrites("log2 log10")
@floating
def logarithm(x: Tensor) -> Tensor:
    """Whole at every power of the base, as `floor(log2(n))` needs."""
    base = int(operator_name().removeprefix("log"))
    quotient = x.double().log() / math.log(base)
    if x.dtype != torch.float64:
        return quotient
    whole = quotient.round()
    return torch.where(torch.pow(float(base), whole) == x, whole, quotient)


@PATTERN.rewrites("hypot")
@floating
def hypot(a: Tensor, b: Tensor) -> Tensor:
    infinite = (a.abs() == math.inf) | (b.abs() == math.inf)  # even beside a NaN
    if a.dtype == torch.float64:
        largest = torch.maximum(a.abs(), b.abs())
        scale = torch.exp2(600 * ((largest < 1e-140).double() - (largest > 1e140).double()))
        a, b = a * scale, b * scale
        return torch.where(infinite, math.inf, (a * a + b * b).sqrt() / scale)
    a, b = a.double(), b.double()
    return torch.where(infinite, math.inf, (a * a + b * b).sqrt().float())


@PATTERN.rewrites("_log_softmax log_softmax.int")
def log_softmax(x: Tensor, dim: int, option: Any) -> Any:
    """The float64 kernel gives numbers in a row that holds NaN."""
    if x.dtype != torch.float64 or option:
        return decline("only the plain float64 kernel loses NaN")
    shifted = x - reduce("ReduceMax", x, axes_of(x, dim), keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@PATTERN.rewrites("logit")
def logit(x: Tensor, eps: float | None) -> Any:
    if eps is None:
        return decline("it has no eps")

    @floating
    def clamped(p: Tensor) -> Tensor:
        low = widened(p.new_full((), eps))
        p = p if eps < 0 else torch.where(p < low, low, torch.minimum(p, 1 - low))
        return (p / (1 - p)).log()

    return clamped(x)
