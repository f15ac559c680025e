"""What the special functions share: their fitted polynomials, exact sines, and their precision."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import promoted
from exportsafe.rules import onnx_op

# Pi in three parts, of which the first two times an integer below 2**24 are exact.
_PI_HIGH = math.floor(math.pi * 2**24) / 2**24
_PI_PARTS = (_PI_HIGH, math.pi - _PI_HIGH, math.sin(math.pi))
_LARGEST_REDUCED = 1e6


@functools.cache
def _fits() -> dict[str, Any]:
    """Written by tools/fit_special_functions.py."""
    return json.loads(resources.files(__package__).joinpath("fits.json").read_text())


def horner(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The polynomial of a float64 tensor; the constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = onnx_op("Mul", onnx_op("Add", total, float(coefficient)), x)
    return total + coefficients[0]


def fitted(name: str, x: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """A fitted polynomial, with as many terms as a result of that dtype needs."""
    fit = _fits()[name]
    low, high = fit["range"]
    terms = fit["double" if dtype == torch.float64 else "single"]
    return horner(terms, (x - (low + high) / 2) * (2 / (high - low)))


def is_odd(whole: Tensor) -> Tensor:
    return (whole / 2).floor() * 2 != whole


def sine(x: Tensor) -> Tensor:
    """ONNX Runtime's float64 sine is accurate only in absolute terms near small multiples of pi."""
    turns = torch.where(x.abs() < _LARGEST_REDUCED, (x / math.pi).round(), 0)
    for part in _PI_PARTS:
        x = x - turns * part
    return x.sin() * (1 - 2 * is_odd(turns).to(x.dtype))


def rounded_sine_of_pi_times(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The angle pi * x as torch rounds it, and its sine. At whole numbers that rounding is all there is."""
    angle = (x.to(torch.promote_types(dtype, torch.float32)) * math.pi).double()
    return angle, sine(angle)


def result_dtype(*operands: Any) -> torch.dtype:
    dtype = operands[0].dtype if len(operands) == 1 else torch.result_type(*operands)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A rule from `function(*operands in float64, dtype of the result)`."""

    def rule(*operands: Any) -> Tensor:
        dtype = result_dtype(*operands)
        return function(*(promoted(x, dtype).double() for x in operands), dtype).to(dtype)

    return rule
