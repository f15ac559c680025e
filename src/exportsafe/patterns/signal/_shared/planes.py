"""A complex tensor as its two real planes, and the way to register a rule for complex arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import Pattern
from exportsafe.tracing import broadcast, onnx_op
from exportsafe.tracing.aten.dispatch import involves_complex
from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.core.trace import current

Planes = tuple[Tensor, Tensor]


def split(z: Any, dtype: torch.dtype | None = None) -> Planes:
    """The real and imaginary parts of a tensor or number, which may be real, in a real dtype."""
    if not isinstance(z, Tensor):
        real, imag = (z.real, z.imag) if isinstance(z, complex) else (z, 0)
        return torch.scalar_tensor(real, dtype=dtype), torch.scalar_tensor(imag, dtype=dtype)
    dtype = dtype or z.dtype.to_real()
    if not z.is_complex():
        return z.to(dtype), torch.zeros_like(z, dtype=dtype)

    def separate() -> Any:
        # ONNX Runtime transposes much faster than it gathers single elements.
        return [value_of(plane) for plane in torch.view_as_real(z).movedim(-1, 0).unbind()]

    real, imag = current().once(("planes", value_of(z).id), separate)
    return as_tensor(real).clone().to(dtype), as_tensor(imag).clone().to(dtype)


def join(real: Tensor, imag: Tensor) -> Tensor:
    """A complex tensor from planes of one shape. `split` gives them back, so a formula interleaves once."""
    stacked = onnx_op("Concat", real[None], imag[None], shape=[2, *real.shape], axis=0)
    z = from_pairs(stacked.movedim(0, -1))
    current().remember(("planes", value_of(z).id), [value_of(real), value_of(imag)])
    return z


def join_broadcast(real: Tensor, imag: Tensor) -> Tensor:
    return join(*broadcast(real, imag))


def from_pairs(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format)).clone()


def cast(z: Any, dtype: torch.dtype) -> Tensor:
    """`z.to(dtype)` for a complex dtype, by planes."""
    return z if isinstance(z, Tensor) and z.dtype == dtype else join(*split(z, dtype.to_real()))


def common_dtype(*operands: Any) -> torch.dtype:
    """What torch promotes tensors and numbers to, of which at least one is complex."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    tiers = [[x.dtype for x in tensors if x.ndim], [x.dtype for x in tensors if not x.ndim]]
    for tier in filter(None, tiers):
        dtype = functools.reduce(torch.promote_types, tier)
        if dtype.is_complex or dtype.is_floating_point:
            return dtype.to_complex()
    return torch.get_default_dtype().to_complex()


def complex_rule(pattern: Pattern, *names: str) -> Callable[[Any], Any]:
    """Decorates a rule for ATen operators, which runs first and only when something is complex."""

    def register(function: Any) -> Any:
        @functools.wraps(function)
        def rule(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if involves_complex(args, kwargs) else NotImplemented

        pattern.rewrites(*(f"aten::{name}" for name in names), priority=100, takes_complex=True)(rule)
        return function

    return register


def operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")
