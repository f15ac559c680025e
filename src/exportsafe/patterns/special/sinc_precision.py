import torch
from torch import Tensor

from exportsafe.patterns.special._shared.evaluation import in_float64, rounded_sine_of_pi_times
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "sinc-precision",
    title="sinc near its zeros, and in float64",
    cause="Pi is rounded to float32, and the sine is accurate only in absolute terms.",
    cure="The sine is taken in float64, of an exactly reduced angle.",
)


@PATTERN.rewrites("sinc special_sinc")
@in_float64
def sinc(x: Tensor, dtype: torch.dtype) -> Tensor:
    angle, sine = rounded_sine_of_pi_times(x, dtype)
    return torch.where(x == 0, 1, sine / angle)
