"""Which of torch's own tracers is running, and what it knows about a size."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes
from torch.fx.node import has_side_effect
from torch.utils._pytree import tree_map

from exportsafe.compat.releases import RELEASE

__all__ = [
    "check_is_size",
    "has_side_effect",
    "has_static_value",
    "is_compiling",
    "is_exporting",
    "is_jit_tracing",
    "new_size",
    "torch_check",
    "tree_map",
]

is_compiling = torch.compiler.is_compiling  # torch.compile or torch.export
is_exporting = getattr(torch.compiler, "is_exporting", is_compiling)
is_jit_tracing = getattr(torch._C, "_is_tracing", bool)
torch_check = torch._check


def _is_concrete(number: Any) -> bool:
    is_symbolic = isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool))
    return not is_symbolic or not number.node.expr.free_symbols


has_static_value = getattr(symbolic_shapes, "has_static_value", _is_concrete)  # torch 2.7 lacks it


def check_is_size(number: Any) -> None:
    torch_check(number >= 0)
    if RELEASE in ("2.7", "2.8"):  # these cannot make a view of a length that might be 0 or 1
        torch._check_is_size(number)


def new_size() -> Any:
    """For a fake kernel: a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()
