"""Gives a stock lowering its arguments in one dtype: ONNX operators take one, where torch promotes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportsafe.compat import dispatch, torchlib
from exportsafe.compat.dispatch import OpOverload
from exportsafe.tracing.aten.intrinsics import default_dtype
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.program import Meta
from exportsafe.tracing.core.tensors import as_tensor
from exportsafe.tracing.core.trace import SYMBOLIC, current

# Second names with a lowering of their own, which would miss the promotion and the rules of the first.
_ALIASES = {
    *("divide", "true_divide", "multiply", "subtract", "greater", "greater_equal", "less", "less_equal"),
    *("special_expm1", "special_sinc", "special_softmax", "special_log_softmax", "cross"),
}
# Operators that torch.onnx's table leaves out. Their first two arguments take the dtype of the result.
_UNLISTED = {"pow"}
_TENSOR_OVERLOADS = {"Scalar_mode": ("Tensor_mode",)} | dict.fromkeys(
    ("Scalar", "Tensor_Scalar", "Scalar_Tensor"), ("Tensor", "Tensor_Tensor")
)


def is_alias(op: OpOverload) -> bool:
    return op.namespace == "aten" and op.overloadpacket.__name__ in _ALIASES and dispatch.is_composite(op)


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def common_dtype(*operands: Any) -> torch.dtype:
    """A 0-dim tensor, and then a number, counts only where it is of a higher kind than the rest."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    numbers = [default_dtype(x) for x in operands if not isinstance(x, torch.Tensor)]
    groups = [x.dtype for x in tensors if x.ndim], [x.dtype for x in tensors if not x.ndim], numbers
    return max((functools.reduce(torch.promote_types, group) for group in groups if group), key=_category)


def _operand_dtypes(
    op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], result: Any
) -> dict[int | str, torch.dtype]:
    if op.namespace == "aten" and op.overloadpacket.__name__ in _UNLISTED:
        return dict.fromkeys((0, 1), result.dtype)
    dtypes = torchlib.promoted_dtypes(op, args, kwargs)
    if torch.float32 not in dtypes.values() or not isinstance(result, Meta):
        return dtypes
    # For half precision, the table may give the dtype in which a kernel computes.
    dtype = result.dtype
    if dtype == torch.bool and torch.Tag.pointwise in op.tags:
        dtype = common_dtype(*(args[key] if isinstance(key, int) else kwargs[key] for key in dtypes))
    return dict.fromkeys(dtypes, dtype) if dtype in (torch.float16, torch.bfloat16) else dtypes


def _converted(argument: Any, dtype: torch.dtype) -> Any:
    """A number becomes a tensor too: lowerings would take it through float32."""
    if isinstance(argument, (list, tuple)):
        return [_converted(item, dtype) for item in argument]
    if isinstance(argument, torch.Tensor):
        return argument if argument.dtype == dtype else argument.to(dtype)
    if isinstance(argument, SYMBOLIC):
        return torch.scalar_tensor(argument, dtype=dtype)  # type: ignore[arg-type]
    return as_tensor(scalars.literal(current(), argument, dtype))


def promote(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    result: Any,
    has_lowering: Callable[[Any], bool],
) -> tuple[Any, Any, Any]:
    """The same call with promoted operands, to the overload for tensors if there is one."""
    dtypes = _operand_dtypes(op, args, kwargs, result)
    if not dtypes:
        return op, args, kwargs
    names = _TENSOR_OVERLOADS.get(dispatch.schema(op).overload_name, ()) if 1 in dtypes else ()
    twins = (getattr(op.overloadpacket, name, None) for name in names)
    twin = next((twin for twin in twins if twin is not None and has_lowering(twin)), op)

    def convert(key: int | str, argument: Any) -> Any:
        return _converted(argument, dtypes[key]) if key in dtypes else argument

    return twin, [convert(*pair) for pair in enumerate(args)], {k: convert(k, v) for k, v in kwargs.items()}
