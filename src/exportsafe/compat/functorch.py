"""What lies behind `torch.func`, and what autograd keeps on a tensor."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module as reparametrized
from torch.utils import _pytree as pytree

__all__ = ["reparametrized"]

_FOLDER = os.path.join(os.path.dirname(torch.__file__), "_functorch", "")
_FILES = tuple(_FOLDER + name for name in ("apis.py", "eager_transforms.py", "vmap.py"))


def is_transform(callee: Any) -> bool:
    """Whether it is a transform or a transformed function, which may bear the name of the user's."""
    return isinstance(callee, FunctionType) and callee.__code__.co_filename in _FILES


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether it exists only inside a running transform, around another tensor."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def vmap_arguments(function: FunctionType) -> tuple[Any, ...] | None:
    """For the result of `torch.vmap`: the function, in_dims, out_dims and randomness."""
    names = ("func", "in_dims", "out_dims", "randomness")
    if not set(names) <= set(function.__code__.co_freevars):
        return None
    return tuple(map(inspect.getclosurevars(function).nonlocals.get, names))


def axis_of_each_leaf(dims: Any, spec: Any) -> list[Any]:
    axes = pytree._broadcast_to_and_flatten(dims, spec)
    return list(dims) if axes is None else axes


def below_function_mode(mode: Any) -> contextlib.AbstractContextManager[Any]:
    on_top = torch.overrides._get_current_function_mode() is mode
    return torch.overrides._pop_mode_temporarily() if on_top else contextlib.nullcontext()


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
