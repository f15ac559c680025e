"""The operators that the tracer says itself: those that touch Python numbers, aliasing and checks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import sympy
import torch

from exportsafe.compat import dispatch
from exportsafe.tracing.aten import view_or_copy, views
from exportsafe.tracing.control.paths import fork, require
from exportsafe.tracing.control.size_oracle import concrete
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.program import CPU, Integer, Meta, Number, Value
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.tensors import Traced, as_tensor, known_data, meta_of, value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, kind_of, unwrap

aten = torch.ops.aten


def item(x: torch.Tensor) -> Any:
    trace, data = current(), known_data(x)
    if trace.facts.decide(sympy.Eq(math.prod(meta_of(x).shape), 1)) is False:
        raise rejection(
            RuntimeError("a Tensor with other than one element cannot be converted to a Python number")
        )
    if data is not None:
        with dispatch.real_tensors():
            return data.item()
    value = value_of(x)
    if (
        value.origin
        and value.origin[0] is aten.scalar_tensor.default
        and x.dtype == scalars.DTYPES[kind_of(value.origin[1][0])]
    ):
        return value.origin[1][0]
    low = 0 if x.dtype == torch.uint8 else -math.inf
    return trace.once(("item", value.id), lambda: scalars.to_number(trace, views.view(x, []), low))


def truth(thing: object) -> Any:
    """`bool(thing)` for a tensor or a symbolic number, without deciding it."""
    if isinstance(thing, torch.Tensor):
        thing = item(thing if thing.dtype == torch.bool else thing != 0)
    if isinstance(thing, (torch.SymInt, torch.SymFloat)):
        thing = scalars.seal(current(), thing != 0)
    known = current().facts.decide(unwrap(thing))
    return thing if known is None else known


def default_dtype(number: Number) -> torch.dtype:
    if isinstance(number, complex):
        return torch.get_default_dtype().to_complex()
    return torch.get_default_dtype() if kind_of(number) is float else scalars.DTYPES[kind_of(number)]


def scalar_tensor(
    number: Number, *, dtype: torch.dtype | None = None, device: torch.device | None = None, **options: Any
) -> Value:
    dtype, trace = dtype or torch.get_default_dtype(), current()
    if dtype.is_complex and isinstance(number, SYMBOLIC):
        return value_of(as_tensor(scalars.to_value(trace, number, dtype.to_real())).to(dtype))
    return scalars.to_value(trace, number, dtype).retyped(Meta(dtype, (), torch.device(device or CPU)))


def full(
    size: Any,
    number: Number,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **options: Any,
) -> Value:
    if isinstance(number, torch.Tensor):
        seed = number.to(dtype or number.dtype)
    else:
        seed = as_tensor(scalar_tensor(number, dtype=dtype or default_dtype(number), device=device))
    filled = views.expand(seed, size)
    return filled.retyped(filled.meta.dense())


def _filled(number: Any, like: bool = False, new: bool = False) -> Callable[..., Value]:
    """One of zeros, ones, empty and full, in its plain, `_like` or `new_` form."""

    def build(
        *args: Any, dtype: torch.dtype | None = None, device: torch.device | None = None, **options: Any
    ) -> Value:
        size = args[0].shape if like else args[new]
        if like or new:
            dtype, device = dtype or args[0].dtype, device or args[0].device
        return full(size, args[-1] if number is None else number, dtype=dtype, device=device)

    return build


def to_copy(
    x: torch.Tensor, *, dtype: torch.dtype | None = None, device: torch.device | None = None, **options: Any
) -> Any:
    dtype, value = dtype or x.dtype, value_of(x)
    if dtype != x.dtype and x.is_complex():
        parts = torch.view_as_real(x)
        if dtype.is_complex:
            return value_of(torch.view_as_complex(parts.to(dtype.to_real())))
        return value_of((parts != 0).any(-1) if dtype == torch.bool else parts[..., 0].to(dtype))
    if dtype != x.dtype and dtype.is_complex:
        real = x.to(dtype.to_real())
        return value_of(torch.view_as_complex(torch.stack([real, torch.zeros_like(real)], -1)))
    value = scalars.cast(current(), value, dtype)
    return value.retyped(Meta(dtype, value.meta.shape, torch.device(device or x.device)))


def nonzero(x: torch.Tensor) -> Value:
    trace, mask = current(), value_of(x if x.dtype == torch.bool else x != 0)

    def make() -> Value:
        rank = max(x.ndim, 1)
        if trace.settings.target.tuned_for_cpu:
            count = trace.new_size()
        else:  # so that what needs only the count needs no NonZero
            count = trace.size(scalars.to_number(trace, value_of(as_tensor(mask).sum()), 0))
        trace.facts.constrain(count, 0, trace.facts.bounds(math.prod(mask.meta.shape))[1])
        source = mask if x.ndim else views.view(as_tensor(mask), [1])
        (found,) = trace.record("NonZero", [source], {}, [Meta(torch.int64, (rank, count), x.device)])
        return views.transpose(as_tensor(views.slice_(as_tensor(found), 0, 0, x.ndim)))

    return trace.once(("nonzero", value_of(x).id), make)


def _assert(
    condition: Number | torch.Tensor, message: str = "an assertion failed", *more: Any, **options: Any
) -> None:
    require(truth(condition), message)


def _constrain_range(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    require(min is None or size >= min, f"a size is below {min}")
    require(max is None or size <= max, f"a size is above {max}")


def _lift(x: torch.Tensor) -> torch.Tensor:
    """A tensor that the model has just made from Python data."""
    if isinstance(x, Traced):
        return x
    with dispatch.real_tensors():
        data = x.detach().clone()
    return as_tensor(current().constant(data))


def clone(x: torch.Tensor, memory_format: torch.memory_format | None = None) -> Value:
    return value_of(x).retyped(meta_of(x).dense())


def narrow(x: torch.Tensor, dim: int, start: Any, length: Integer) -> torch.Tensor:
    start, size = item(start) if isinstance(start, torch.Tensor) else start, x.shape[dim]
    if truth(start < 0) is not False:
        start = (
            start + size
            if truth(start < 0) is True
            else (torch.scalar_tensor(start < 0, dtype=torch.int64) * size + start).item()
        )
    require((start >= 0) & (length >= 0) & (start + length <= size), "narrow() reaches outside the tensor")
    return aten.slice(x, dim, start, start + length)


def unbind(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    return [x.select(dim, i) for i in range(int(concrete(current(), unwrap(x.shape[dim]))))]


def split(x: torch.Tensor, size: Any, dim: int = 0) -> list[torch.Tensor]:
    length = x.shape[dim]
    if fork(length <= size):
        return [aten.alias(x)]
    count = int(concrete(current(), unwrap((length + size - 1) // size)))
    return list(aten.split_with_sizes(x, [*[size] * (count - 1), length - size * (count - 1)], dim))


def _global_average(x: torch.Tensor, size: Any) -> Any:
    """torch's own shortcut goes on to compare strides, which would branch on every run-time size."""
    if any(isinstance(n, SYMBOLIC) or n != 1 for n in size):
        return NotImplemented
    return value_of(x.mean(list(range(-len(size), 0)), keepdim=True))


def equal(input: torch.Tensor, other: torch.Tensor) -> Any:
    same = input.ndim == other.ndim and all(
        fork(a == b) for a, b in zip(input.shape, other.shape, strict=True)
    )
    return same and truth((input == other).all())


def _plain_sizes(x: torch.Tensor) -> list[int]:
    """Asked for by composite kernels that were not written for symbolic sizes."""
    return [int(concrete(current(), unwrap(size))) for size in x.shape]


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


# Operators whose result is a new value.
VALUES: dict[Any, Callable[..., Any]] = {
    **views.READERS,
    aten.scalar_tensor.default: scalar_tensor,
    aten.full.default: full,
    aten.full_like.default: _filled(None, like=True),
    aten.new_full.default: _filled(None, new=True),
    aten.fill.Scalar: _filled(None, like=True),
    aten.fill.Tensor: _filled(None, like=True),
    aten.zero.default: _filled(0, like=True),
    aten.empty_strided.default: _filled(0.0),
    aten.empty_permuted.default: _filled(0.0),
    aten.new_empty_strided.default: _filled(0.0, new=True),
    aten._to_copy.default: to_copy,
    aten.clone.default: clone,
    aten.copy.default: lambda x, source, non_blocking=False: value_of(
        source.to(x.device, x.dtype).expand(x.shape)
    ),
    aten.nonzero.default: nonzero,
    **{getattr(aten, f"adaptive_avg_pool{n}d").default: _global_average for n in (1, 2, 3)},
}
for _name, _number in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    VALUES[aten.empty.memory_format if _name == "empty" else getattr(aten, _name).default] = _filled(_number)
    VALUES[getattr(aten, f"{_name}_like").default] = _filled(_number, like=True)
    VALUES[getattr(aten, f"new_{_name}").default] = _filled(_number, new=True)

# Operators whose result goes back to the model as it is.
RESULTS: dict[Any, Callable[..., Any]] = {
    aten.item.default: item,
    aten._local_scalar_dense.default: item,
    aten._is_all_true.default: lambda x: x.all(),
    aten._is_any_true.default: lambda x: x.any(),
    aten.lift_fresh.default: _lift,
    aten.lift_fresh_copy.default: lambda x: _lift(x).clone(),
    **view_or_copy.RESULTS,
    aten.narrow.default: narrow,
    aten.narrow.Tensor: narrow,
    aten.unbind.int: unbind,
    aten.split.Tensor: split,
    aten.unsafe_split.Tensor: split,
    # torch's own definition branches on an empty batch, which the ONNX operator takes as it is.
    aten.batch_norm.default: lambda *args: aten.native_batch_norm(*args[:-1])[0],
    aten._has_same_storage_numel.default: lambda x, other: True,  # forward-mode autograd asks
    aten.equal.default: lambda a, b: fork(equal(a, b)),
    aten.size.default: _plain_sizes,
    aten.sym_size.int: lambda x, dim: x.shape[dim],
    aten.sym_numel.default: lambda x: x.numel(),
    aten.sym_stride.int: lambda x, dim: x.stride(dim),
    aten.sym_storage_offset.default: lambda x: x.storage_offset(),
    aten.is_same_size.default: lambda a, b: a.shape == b.shape,
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
    aten._assert_scalar.default: _assert,
    aten._assert_tensor_metadata.default: _nothing,
    aten.sym_constrain_range.default: _constrain_range,
    aten.sym_constrain_range_for_size.default: lambda n, min=None, max=None: _constrain_range(
        n, min=min or 0, max=max
    ),
}
