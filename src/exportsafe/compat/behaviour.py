"""Where eager torch changed an answer between releases. The installed one is asked."""

from __future__ import annotations

import functools

import torch

from exportsafe.compat.dispatch import real_tensors


@functools.cache
def angle_reads_sign_bit() -> bool:
    with real_tensors():
        return bool(torch.tensor(-0.0, device="cpu").angle() > 0)


@functools.cache
def quantile_ranks_in_float64() -> bool:
    """Ten times the float32 nearest 0.7 is 7 in float32, and just below it in float64."""
    with real_tensors():
        values = torch.arange(11, dtype=torch.float32, device="cpu")
        return bool(values.quantile(0.7, interpolation="lower") == 6)
