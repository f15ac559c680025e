"""vmap wraps a number in a tensor to promote it, and torch hands that back as the number."""

from typing import Any

import torch

from exportsafe.patterns.control.symbolic_size import PATTERN
from exportsafe.rules import Tier, decline, is_static


@PATTERN.rewrites("_to_copy", priority=Tier.FIRST)
def cast_number(number: Any, *, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> Any:
    if is_static(number):
        return decline("it casts a tensor, not a run-time number")
    return torch.scalar_tensor(number, dtype=dtype, device=device)
