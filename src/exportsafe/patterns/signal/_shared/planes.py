"""A complex tensor as its two real planes."""

import functools
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import onnx_op, recall, remember

Planes = tuple[Tensor, Tensor]


def split(z: Any, dtype: torch.dtype | None = None) -> Planes:
    """The real and imaginary parts of a tensor or number, which may be real, in a real dtype."""
    if not isinstance(z, Tensor):
        real, imag = (z.real, z.imag) if isinstance(z, complex) else (z, 0)
        return torch.scalar_tensor(real, dtype=dtype), torch.scalar_tensor(imag, dtype=dtype)
    dtype = dtype or z.dtype.to_real()
    if not z.is_complex():
        return z.to(dtype), torch.zeros_like(z, dtype=dtype)
    if (planes := recall("planes", z)) is None:
        # ONNX Runtime transposes much faster than it gathers single elements.
        planes = remember("planes", z, result=torch.view_as_real(z).movedim(-1, 0).unbind())
    return planes[0].clone().to(dtype), planes[1].clone().to(dtype)


def join(real: Tensor, imag: Tensor) -> Tensor:
    """A complex tensor from planes of one shape. `split` gives them back, so a formula interleaves once."""
    stacked = onnx_op("Concat", real[None], imag[None], shape=[2, *real.shape], axis=0)
    z = from_pairs(stacked.movedim(0, -1))
    remember("planes", z, result=(real, imag))
    return z


def from_pairs(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format)).clone()


def cast(z: Any, dtype: torch.dtype) -> Tensor:
    """`z.to(dtype)` for a complex dtype, by planes."""
    return z if isinstance(z, Tensor) and z.dtype == dtype else join(*split(z, dtype.to_real()))


def complex_dtype(*operands: Any) -> torch.dtype:
    """What torch promotes tensors and numbers to, of which at least one is complex."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    tiers = [[x.dtype for x in tensors if x.ndim], [x.dtype for x in tensors if not x.ndim]]
    for tier in filter(None, tiers):
        dtype = functools.reduce(torch.promote_types, tier)
        if dtype.is_complex or dtype.is_floating_point:
            return dtype.to_complex()
    return torch.get_default_dtype().to_complex()
