"""What autograd keeps on a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def hooks_of(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    """The functions that `register_hook` was given."""
    return list((tensor._backward_hooks or {}).values())
