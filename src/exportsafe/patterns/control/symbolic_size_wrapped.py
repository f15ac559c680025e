"""vmap wraps a number in a tensor to promote it, and torch hands that back as the number."""

from __future__ import annotations

from typing import Any

import torch

from exportsafe import tracing
from exportsafe.patterns.control.symbolic_size import PATTERN


@PATTERN.rewrites(torch.ops.aten._to_copy.default, priority=200)
def cast_number(number: Any, *, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> Any:
    if tracing.is_static(number):
        return NotImplemented
    return torch.scalar_tensor(number, dtype=dtype, device=device)
