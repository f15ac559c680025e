import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import (
    HALVES,
    Function,
    as_dtype,
    axes_of,
    count_of,
    reduce,
    widened,
)
from exportsafe.rules import Pattern, Tier, decline, is_static, known, operator_name

PATTERN = Pattern(
    "ignored-argument",
    title="beta=0, dtype, keepdim and other arguments",
    cause="The lowering drops the argument, or applies it at the wrong step: a dtype after the sum, and "
    "beta=0 as a product, which keeps NaN.",
    cure="The argument is honoured as torch defines it.",
)
_PRODUCTS: dict[str, Function] = {
    "addmm": torch.mm,
    "baddbmm": torch.bmm,
    "addmv": torch.mv,
    "addbmm": lambda a, b: torch.bmm(a, b).sum(0, dtype=a.dtype),
    "addr": lambda a, b: a[:, None] * b,
}


def _times(x: Tensor, factor: Any) -> Tensor:
    return x if known(factor == 1) else x * as_dtype(factor, x.dtype)


@PATTERN.rewrites(*_PRODUCTS)
def add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    name = operator_name()
    if is_static(alpha, beta) and x.dtype == a.dtype == b.dtype != torch.bool:
        plain = alpha == beta == 1 and (name == "addmm" or x.dtype not in HALVES)
        if plain or (x.dtype == torch.float32 and beta != 0 and alpha != 0):
            return decline("torch.onnx is right for these factors and dtypes")
    dtype = torch.promote_types(x.dtype, torch.promote_types(a.dtype, b.dtype))
    x, a, b = (widened(operand.to(dtype)) for operand in (x, a, b))
    product = _times(_PRODUCTS[name](a, b), alpha)
    if known(beta == 0):
        return product.to(dtype)
    return (product + torch.where(as_dtype(beta != 0, torch.bool), _times(x, beta), False)).to(dtype)


@PATTERN.rewrites("softmax.int log_softmax.int", priority=Tier.SPECIAL)
def softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
    if dtype is None or (dtype == x.dtype and dtype != torch.float64):
        return decline("it asks for no other dtype")
    return getattr(torch, operator_name())(x.to(dtype), dim)


@PATTERN.rewrites("mean.dim", priority=Tier.SPECIAL)
def mean(x: Tensor, dim: Any, keepdim: bool, *, dtype: torch.dtype | None = None) -> Any:
    if dim and dtype in (None, x.dtype):
        return decline("it names its axes, and asks for no other dtype")
    source = x if dtype in HALVES and x.is_floating_point() else x.to(dtype or x.dtype)
    return (source.mean(axes_of(x, dim), keepdim) if x.ndim else source).to(dtype or x.dtype)


@PATTERN.rewrites("linalg_vector_norm")
def vector_norm(x: Tensor, order: Any, dim: Any, keepdim: bool, *, dtype: torch.dtype | None = None) -> Any:
    if is_static(order) and order in (1, 2) and x.ndim and (dim or (dim is None and not keepdim)):
        return decline("torch.onnx is right for orders 1 and 2 on these axes")
    dtype, axes = dtype or x.dtype, axes_of(x, dim)
    return norm(widened(x.to(dtype)), order, axes, keepdim).to(dtype)


def norm(x: Tensor, order: Any, axes: list[int], keepdim: bool = False) -> Tensor:
    if order == 0:
        return (x != 0).to(x.dtype).sum(axes, keepdim)
    if known(count_of(x, axes) == 1):
        return x.abs().sum(axes, keepdim)
    if order == math.inf or order == -math.inf:
        return x.abs().amax(axes, keepdim) if order > 0 else x.abs().amin(axes, keepdim)
    if order == 1 or order == 2:
        return reduce("ReduceL1" if order == 1 else "ReduceL2", x, axes, keepdim)
    return x.abs().pow(order).sum(axes, keepdim).pow(1 / order)


@PATTERN.rewrites("var.correction std.correction var_mean.correction std_mean.correction")
def spread(x: Tensor, dim: Any, *, correction: Any = None, keepdim: bool = False) -> Any:
    """With no degree of freedom left, torch divides by 0 and not by a negative number."""
    name = operator_name()
    axes, correction = axes_of(x, dim), 1 if correction is None else correction
    count = count_of(x, axes)
    if x.ndim and is_static(correction, count) and correction < count < 2**14 and x.dtype == torch.float32:
        return decline("torch.onnx is right for a short, fixed float32 axis")
    wide = widened(x)
    centre = wide.mean(axes, keepdim=True)
    deviation = wide - centre
    freedom = (as_dtype(count, torch.float64) - correction).clamp(min=0).to(wide.dtype)
    result = (deviation * deviation).sum(axes, keepdim) / freedom
    result = (result.sqrt() if name.startswith("std") else result).to(x.dtype)
    return (result, centre.view(result.shape).to(x.dtype)) if name.endswith("mean") else result
