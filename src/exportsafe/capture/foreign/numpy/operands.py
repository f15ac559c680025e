"""NumPy's operands as tensors. NumPy itself is asked for the dtype of every result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from exportsafe.compat import dispatch
from exportsafe.errors import ExportError
from exportsafe.tracing.control.segments import Segment, has_segment
from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, kind_of
from exportsafe.tracing.functions import lists

PATTERN = "numpy-call"
NUMBERS = (bool, int, float, *SYMBOLIC)
_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_TO_TORCH = {np.dtype(name): getattr(torch, name) for name in _NAMES.split()}
_TO_NUMPY = {dtype: name for name, dtype in _TO_TORCH.items()}
_WITHOUT_KERNELS = (torch.uint16, torch.uint32, torch.uint64)


def refuse(what: str) -> NoReturn:
    cause = f"{what} would compute outside the graph, on a value that is known only when the graph runs"
    raise ExportError(cause, "use torch's operators instead", PATTERN)


def torch_dtype(dtype: Any) -> Any:
    if dtype is not None and np.dtype(dtype) not in _TO_TORCH:
        refuse(f"NumPy's dtype {np.dtype(dtype)}")
    return None if dtype is None else _TO_TORCH[np.dtype(dtype)]


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _TO_NUMPY:
        refuse(f"NumPy, which has no {dtype},")
    return _TO_NUMPY[dtype]


def working(dtype: torch.dtype) -> torch.dtype:
    """The dtype to compute in for a result of this one."""
    return torch.int64 if dtype in _WITHOUT_KERNELS else dtype


def is_stand_in(thing: object) -> bool:
    return hasattr(type(thing), "exportsafe_tensor")


def is_traced(thing: object) -> bool:
    """Whether real NumPy cannot be given this argument."""
    if isinstance(thing, (list, tuple)):
        return any(map(is_traced, thing))
    if isinstance(thing, slice):
        return is_traced((thing.start, thing.stop, thing.step))
    if isinstance(thing, torch.Tensor):
        return not value_of(thing).constant
    return isinstance(thing, (*SYMBOLIC, Segment)) or is_stand_in(thing)


def each(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`map`, over a list that may have a run-time length."""
    return [
        lists.ComputedSegment(x.length, lambda i, x=x: function(x.item(i)))  # type: ignore[misc]
        if isinstance(x, Segment)
        else function(x)
        for x in items
    ]


def lift(thing: Any) -> torch.Tensor:
    """`np.asarray(thing)`."""
    if is_stand_in(thing):
        return thing.exportsafe_tensor()
    if isinstance(thing, torch.Tensor):
        return thing
    if isinstance(thing, SYMBOLIC):
        return torch.scalar_tensor(thing, dtype=torch_dtype(kind_of(thing)))  # type: ignore[arg-type]
    if has_segment(thing):
        return lists.build_tensor(each(lambda item: lift(item).clone(), thing))
    if isinstance(thing, (list, tuple)) and is_traced(thing):
        return torch.stack(promoted(*map(lift, thing)))
    array = np.array(thing, order="C")
    torch_dtype(array.dtype)
    with dispatch.real_tensors():
        data = torch.from_numpy(array)
    return as_tensor(current().constant(data))


def number(thing: Any) -> Any:
    """Sizes and axes as torch takes them: numbers, or tuples of numbers."""
    if isinstance(thing, (list, tuple)):
        return tuple(map(number, thing))
    if is_stand_in(thing) or isinstance(thing, (torch.Tensor, np.ndarray, np.generic)):
        listed = thing.tolist()
        return number(listed)
    return thing


def is_weak(thing: object) -> bool:
    """Python's numbers take the dtype of the array beside them."""
    return isinstance(thing, (*NUMBERS, complex)) and not isinstance(thing, np.generic)


def operands(*things: Any) -> list[Any]:
    return [thing if is_weak(thing) else lift(thing) for thing in things]


def sample(operand: Any) -> Any:
    """A real value that NumPy promotes as it would the operand."""
    if isinstance(operand, torch.Tensor):
        return np.ones((1,) * min(operand.ndim, 1), numpy_dtype(operand.dtype))
    return kind_of(operand)(1) if isinstance(operand, SYMBOLIC) else operand


def dtype_of(function: Callable[..., Any], *arguments: Any, **options: Any) -> torch.dtype:
    with np.errstate(all="ignore"):
        return torch_dtype(np.asarray(function(*map(sample, arguments), **options)).dtype)


def cast(operand: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(operand, torch.Tensor):
        return operand.to(dtype)
    return torch.scalar_tensor(operand, dtype=dtype)


def common_dtype(*arguments: Any) -> torch.dtype:
    return torch_dtype(np.result_type(*map(sample, arguments)))


def promoted(*things: Any) -> list[torch.Tensor]:
    arguments = operands(*things)
    return list(map(functools.partial(cast, dtype=common_dtype(*arguments)), arguments))


def as_tuple(thing: object) -> tuple[Any, ...]:
    thing = number(thing)
    return thing if isinstance(thing, tuple) else (thing,)


def along(a: Any, axis: Any) -> tuple[torch.Tensor, int]:
    """Without an axis, NumPy works on the flattened array."""
    return (lift(a).flatten(), 0) if axis is None else (lift(a), number(axis))


def inexact(a: Any) -> torch.Tensor:
    x = lift(a)
    return x if x.is_floating_point() or x.is_complex() else x.double()


def as_array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = None, ndmin: int = 0
) -> torch.Tensor:
    x = lift(object)
    x = x.to(torch_dtype(dtype) or x.dtype, copy=bool(copy))
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x
