"""A tolerance that the user sets in place of the default one, which allows for rounding alone."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import torch

# The worst of many generated inputs is worse than the few that a tolerance was chosen on.
_VARIATION_MARGIN = 3


@dataclass(frozen=True)
class Tolerance:
    """As in `torch.testing.assert_close`: |got - want| <= atol + rtol * |want|."""

    atol: float
    rtol: float

    @classmethod
    def given(cls, atol: Any, rtol: Any) -> Tolerance | None:
        """None if neither is given. One that is left out is zero."""
        if atol is None and rtol is None:
            return None
        return cls(_checked("atol", atol), _checked("rtol", rtol))

    def allowed(self, size: torch.Tensor) -> torch.Tensor:
        """Always finite, so that a wrong NaN or infinity never passes."""
        largest = torch.finfo(size.dtype).max
        return (size * min(self.rtol, largest) + min(self.atol, largest)).clamp(max=largest)

    def for_variation(self, growth: float) -> Tolerance:
        """`growth` is how many times larger its values are than those of the given inputs."""
        return Tolerance(self.atol * _VARIATION_MARGIN * max(growth, 1), self.rtol * _VARIATION_MARGIN)

    def __str__(self) -> str:
        return f"atol={self.atol:g}, rtol={self.rtol:g}"


def _checked(name: str, value: Any) -> float:
    if value is None:
        return 0.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}")
    return float(value)
