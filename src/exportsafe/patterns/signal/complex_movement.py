from typing import Any

import torch
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns.signal._shared.planes import complex_dtype, join, split
from exportsafe.rules import (
    Pattern,
    Tier,
    argument_leaves,
    called_operator,
    decline,
    map_arguments,
    operator_name,
)

PATTERN = Pattern(
    "complex-movement",
    title="Indexing, joining, padding and summing complex tensors",
    cause="Most of these have no complex lowering, and the rest can take the pair of parts for an axis.",
    cure="The operator is applied to the real and the imaginary part in turn.",
)
# Operators that only move, add up or scale by real numbers the arguments named in _DATA.
_ACT_ON_EACH_PART = """
    cat concat concatenate stack flip roll repeat tile tril triu diagonal diag_embed unfold trace neg
    repeat_interleave.self_int repeat_interleave.self_Tensor
    index.Tensor _unsafe_index.Tensor index_select gather take take_along_dim masked_select embedding
    index_put _unsafe_index_put index_add index_copy index_fill.int_Scalar index_fill.int_Tensor put
    scatter.src scatter.value scatter_add slice_scatter select_scatter diagonal_scatter masked_scatter
    masked_fill.Scalar masked_fill.Tensor where.self where.ScalarSelf where.ScalarOther where.Scalar
    pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    im2col col2im pixel_shuffle pixel_unshuffle channel_shuffle nan_to_num
    sum sum.dim_IntList mean mean.dim cumsum
"""
_DATA = {"self", "tensors", "other", "src", "source", "value", "values", "weight"}


def _parts(data: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    if isinstance(data, (list, tuple)):
        pairs = [split(item, dtype) for item in data]
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    if isinstance(data, Tensor):
        return split(data, dtype)
    return (data.real, data.imag) if isinstance(data, complex) else (data, data if data is None else 0.0)


@PATTERN.rewrites(_ACT_ON_EACH_PART, priority=Tier.COMPLEX)
def on_each_part(*args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    op = called_operator()
    if any(isinstance(option, complex) for option in options.values()):
        return decline("a complex factor mixes the real and imaginary parts")
    if dtype is not None and not dtype.is_complex:
        return op(args[0].to(dtype), *args[1:], dtype=dtype, **options)
    is_data = [parameter.name in _DATA for parameter in dispatch.schema(op).arguments[: len(args)]]
    data = argument_leaves([x for x, chosen in zip(args, is_data, strict=True) if chosen])
    real = (dtype or complex_dtype(*data)).to_real()
    pairs = [_parts(x, real) if chosen else (x, x) for x, chosen in zip(args, is_data, strict=True)]
    results = [op(*arguments, **options) for arguments in zip(*pairs, strict=True)]
    return join(*map_arguments(lambda x: x.to(real), results))


@PATTERN.rewrites("eye eye.m", priority=Tier.COMPLEX)
def real_valued(*args: Any, dtype: torch.dtype, **options: Any) -> Tensor:
    return called_operator()(*args, dtype=dtype.to_real(), **options).to(dtype)


@PATTERN.rewrites("rand randn", priority=Tier.COMPLEX)
def noise(size: Any, *, dtype: torch.dtype, device: Any = None, **options: Any) -> Tensor:
    """A complex normal number has variance 1 in all, not in each part."""
    draw, scale = (torch.randn, 0.5**0.5) if operator_name().startswith("randn") else (torch.rand, 1)
    return join(*(draw([2, *size], dtype=dtype.to_real(), device=device) * scale).unbind())


@PATTERN.rewrites("rand_like randn_like", priority=Tier.COMPLEX)
def noise_like(x: Tensor, *, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> Tensor:
    if dtype is None or dtype.is_complex:
        return noise(x.shape, dtype=dtype or x.dtype, device=device or x.device)
    draw = getattr(torch, operator_name().removesuffix("_like"))
    return draw(x.shape, dtype=dtype, device=device or x.device)
