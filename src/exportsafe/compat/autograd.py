"""What autograd keeps on a tensor, and `torch.func.grad` in its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch


def gradient_arguments(function: Any) -> tuple[Any, ...] | None:
    """For the result of `grad` or `grad_and_value`: the function, argnums, has_aux and which of the two."""
    names = function.__code__.co_names
    if not function.__closure__ or {"grad_impl", "grad_and_value_impl"}.isdisjoint(names):
        return None
    held = inspect.getclosurevars(function).nonlocals
    return held["func"], held["argnums"], held["has_aux"], "grad_and_value_impl" in names


def hooks_of(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    """The functions that `register_hook` was given."""
    return list((tensor._backward_hooks or {}).values())
