import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns._shared.operands import HALVES, as_dtype, reduce, widened
from exportsafe.rules import (
    Integer,
    Pattern,
    Tier,
    capabilities,
    check,
    decline,
    is_static,
    known,
    opset,
)

PATTERN = Pattern(
    "masked-attention",
    title="Attention in which a query may see no key",
    cause="A fully masked row gives the mean of the values, or NaN, where torch gives 0. Dropout is left "
    "out, and only inputs of rank 4 are taken.",
    cure="Such rows are found on the mask, opened before the softmax, and zeroed after it.",
)
_ATTENTION_OPSET = 23


def _bias(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """What to add to the scores, with no row all -inf; and 1 for each row that had a key, else 0.

    Both depend on the mask alone, so layers that share a mask share them.
    """
    mask = mask[(None,) * (2 - mask.ndim)]
    zero = torch.zeros((), dtype=dtype, device=mask.device)
    bias = None if mask.dtype == torch.bool else mask.to(dtype)
    keys = mask if bias is None else bias.detach() != -math.inf
    # No maximum: OpenVINO's is finite for a row of -inf, and ONNX Runtime's shape inference stops at one.
    closed = reduce("ReduceSum", keys.float(), [mask.ndim - 1], keepdim=True) < 1
    if bias is None:
        return torch.where(mask | closed, zero, -math.inf), (~closed).to(dtype)
    return torch.maximum(bias, torch.where(closed, zero, -math.inf)), (~closed).to(dtype)


def _repeat_heads(x: Tensor, heads: Integer) -> Tensor:
    *batch, own, length, width = x.shape
    if known(own == heads) or known(own == 1):
        return x
    check(heads % own == 0, "the number of query heads must be a multiple of that of the keys and values")
    return (
        x.unsqueeze(-3).expand(*batch, own, heads // own, length, width).reshape(*batch, heads, length, width)
    )


def _fits_one_node(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    """Whether the Attention operator can take these."""
    if (
        opset() < _ATTENTION_OPSET
        or "Attention" in capabilities().lacks
        or not q.ndim == k.ndim == v.ndim == 4
    ):
        return False
    heads = q.shape[1], k.shape[1], v.shape[1]
    return (
        is_static(*heads)
        and heads[1] == heads[2]
        and (grouped or heads[0] == heads[1])
        and known(q.shape[0] == k.shape[0])
        and known(q.shape[0] == v.shape[0])
        and q.dtype in (torch.float32, torch.float16)
    )


def _by_formula(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: Any,
    grouped: bool,
) -> Tensor:
    dtype = q.dtype
    if capabilities().tuned_for_cpu:
        q, k, v = widened(q), widened(k), widened(v)
    if grouped:
        k, v = _repeat_heads(k, q.shape[-3]), _repeat_heads(v, q.shape[-3])
    if scale is None:
        scale = as_dtype(q.shape[-1], torch.float64).rsqrt()
    scores = (q * as_dtype(scale, q.dtype)) @ k.transpose(-1, -2)
    if causal:
        rows, columns = (torch.arange(x.shape[-2], device=q.device) for x in (q, k))
        past = columns <= rows[:, None]
        if mask is None:
            scores = scores + torch.where(past, q.new_zeros(()), -math.inf)
        else:
            mask = past & mask if mask.dtype == torch.bool else torch.where(past, mask, -math.inf)
    if mask is None:
        return (F.dropout(scores.softmax(-1), dropout) @ v).to(dtype)
    bias, is_open = _bias(mask, q.dtype)
    return (F.dropout((scores + bias).softmax(-1), dropout) @ v * is_open).to(dtype)


@PATTERN.rewrites("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    ordinary = dropout == 0 and (scale is None or scale > 0) and not (causal and mask is not None)
    ordinary = ordinary and not any(known(x.numel() == 0) for x in (q, k, v))
    is_aligned = not causal or known(
        q.shape[-2] == k.shape[-2]
    )  # runtimes differ on where the triangle starts
    if ordinary and is_aligned and _fits_one_node(q, k, v, enable_gqa):
        options: dict[str, Any] = {"scale": scale, "enable_gqa": q.shape[1] != k.shape[1]}
        if mask is None:
            if options["enable_gqa"] == enable_gqa:
                return decline("the call fits ONNX's Attention as it is")
            return F.scaled_dot_product_attention(q, k, v, None, 0.0, causal, **options)
        bias, is_open = _bias(mask, q.dtype)
        if mask.dtype != torch.bool:  # ONNX Runtime takes a row of the lowest number for one with no key
            limits = torch.finfo(q.dtype)
            bias = torch.where(bias == limits.min, limits.min * (1 - limits.eps), bias)
        bias = bias.expand(*bias.shape[:-2], q.shape[2], k.shape[2])
        return F.scaled_dot_product_attention(q, k, v, bias, **options) * is_open
    stock_is_right = (
        ordinary
        and mask is None
        and opset() < _ATTENTION_OPSET
        and q.ndim == k.ndim == v.ndim == 4
        and known(k.numel() > 0)
        and (not enable_gqa or known(k.shape[1] == v.shape[1]))
        and q.dtype not in (torch.float64, *HALVES)
    )
    if stock_is_right:
        return decline("torch.onnx is right for plain attention without a mask")
    return _by_formula(q, k, v, mask, dropout, causal, scale, enable_gqa)


@PATTERN.intercepts(F.scaled_dot_product_attention)
@PATTERN.intercepts(F.scaled_dot_product_attention, priority=Tier.GRADIENT)
def unfused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """For a scale that is known only at run time, and for gradients, which a fused kernel would hide."""
    differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    if not differentiated and is_static(scale) and not isinstance(scale, Tensor):
        return decline("the scale is fixed and no gradient is taken")
    return _by_formula(query, key, value, attn_mask, dropout_p, bool(is_causal), scale, enable_gqa)
