from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.catalogue import Pattern
from exportsafe.patterns.special.evaluation import result_dtype, rounded_sine_of_pi_times, special_function

PATTERN = Pattern(
    "removable-singularity",
    title="sinc, xlogy and xlog1py",
    cause="xlogy(0, NaN) gives 0, and sinc is accurate only in absolute terms.",
    cure="The special points are taken in torch's order, and the sine's argument is reduced exactly.",
)


@special_function(PATTERN, "sinc", "special_sinc")
def sinc(x: Tensor, dtype: torch.dtype) -> Tensor:
    angle, sine = rounded_sine_of_pi_times(x, dtype)
    return torch.where(x == 0, 1, sine / angle)


def _register(log: Any, *names: str) -> None:
    @PATTERN.rewrites(*(f"aten::{name}" for name in names))
    def times_logarithm(x: Any, y: Any) -> Tensor:
        dtype = result_dtype(x, y)
        x, y = (v.to(dtype) if isinstance(v, Tensor) else torch.scalar_tensor(v, dtype=dtype) for v in (x, y))
        return torch.where((x == 0) & ~y.isnan(), 0, x * log(y))


_register(torch.log, "xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other")
_register(torch.log1p, "special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar")
