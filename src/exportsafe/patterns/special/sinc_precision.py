import torch
from torch import Tensor

from exportsafe.patterns.special._shared.evaluation import rounded_sine_of_pi_times, special_function
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "sinc-precision",
    title="sinc near its zeros, and in float64",
    cause="Pi is rounded to float32, and the sine is accurate only in absolute terms.",
    cure="The sine is taken in float64, of an exactly reduced angle.",
)


@special_function(PATTERN, "sinc", "special_sinc")
def sinc(x: Tensor, dtype: torch.dtype) -> Tensor:
    angle, sine = rounded_sine_of_pi_times(x, dtype)
    return torch.where(x == 0, 1, sine / angle)
