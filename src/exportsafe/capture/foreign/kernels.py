"""Kernels that work on memory: Triton's, and C functions that are handed a tensor's address."""

import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from exportsafe.errors import ExportError
from exportsafe.source_files import is_block, is_user_file
from exportsafe.tracing.core.tensors import Address

_LAUNCHERS = ("triton.runtime", "numba.cuda", "cupy")
_ONLY_LOOK = (hash, print, str, repr, hex, id, dict, frozenset, sorted)


def refuse_kernel(what: str) -> NoReturn:
    frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    name = next((c.co_name for c in frames if is_user_file(c.co_filename) and not is_block(c.co_name)), "...")
    raise ExportError(
        f"{what} works on the tensors' memory, so exportsafe cannot see what it computes",
        f"say that in PyTorch, in a rule for its caller: exportsafe.Pattern(...).intercepts({name})",
        "custom-operator",
    )


def takes_addresses(callee: Any) -> bool:
    """A C function, as ctypes or cffi wraps it."""
    return any(cls.__module__ in ("_ctypes", "_cffi_backend") for cls in type(callee).__mro__)


def refuse_addresses(function: Any, arguments: Iterable[Any]) -> None:
    """No memory lies behind an address that was taken while tracing, so native code must not get one."""
    if not any(function is harmless for harmless in _ONLY_LOOK) and any(
        isinstance(argument, Address) for argument in arguments
    ):
        refuse_kernel("the native code that gets this address")


def stand_in(callee: Any, call: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any] | None:
    owner = getattr(callee, "__self__", callee)
    if getattr(callee, "__name__", "") in ("__getitem__", "run", "") and type(owner).__module__.startswith(
        _LAUNCHERS
    ):
        refuse_kernel(f"this {type(owner).__module__.partition('.')[0]} kernel")
    return None
