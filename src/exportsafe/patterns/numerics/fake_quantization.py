from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.catalogue import Pattern
from exportsafe.patterns.numerics.operands import as_dtype, rule, widened

PATTERN = Pattern(
    "fake-quantization",
    title="Fake quantization to any range",
    cause="Only the ranges of 8-bit integers have a lowering, so 4-bit training does not export.",
    cure="Other ranges are rounded and clamped in floating point.",
)


def _quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    scale, zero = as_dtype(scale, torch.float32), as_dtype(zero, torch.float32)
    levels = (widened(x) * scale.reciprocal()).round() + zero
    return ((levels.clamp(low, high) - zero) * scale).to(x.dtype), (levels >= low) & (levels <= high)


@rule(PATTERN, "fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    return _quantize(x, scale, zero, low, high)


@rule(PATTERN, "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def by_tensors(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *bounds: int
) -> tuple[Tensor, Tensor]:
    values, inside = _quantize(x, scale.reshape(()), zero.reshape(()), *bounds)
    is_off = enabled.reshape(()) == 0
    return torch.where(is_off, x, values), inside | is_off


@rule(PATTERN, "fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *bounds: int) -> Any:
    if zero.is_floating_point():
        return NotImplemented  # torch then adds it before rounding
    shape = [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    return _quantize(x, scale.view(shape), zero.view(shape), *bounds)
