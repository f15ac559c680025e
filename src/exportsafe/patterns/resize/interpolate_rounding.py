from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exportsafe.patterns.resize._shared import upsampling
from exportsafe.patterns.resize._shared.interpolation import resample, stock_is_right
from exportsafe.patterns.resize._shared.kernels import Axis
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "interpolate-rounding",
    title="Nearest or linear interpolation by a fractional factor",
    cause="ONNX Resize rounds the output's size and each position in another way than torch, which moves "
    "whole rows. It also computes uint8 and float64 images differently.",
    cure="Sizes, positions and weights are computed as torch does. Resize stays wherever it is the same.",
)


def _interpolate(axes: Sequence[Axis], mode: str) -> Any:
    return NotImplemented if stock_is_right(axes, mode) else resample(axes, mode, antialias=False)


for _count, _mode in enumerate(("linear", "bilinear", "trilinear"), 1):
    upsampling.rewrite(PATTERN, f"upsample_{_mode}{_count}d", _mode, _interpolate)
    upsampling.rewrite(PATTERN, f"upsample_nearest{_count}d", "nearest", _interpolate)
    upsampling.rewrite(PATTERN, f"_upsample_nearest_exact{_count}d", "nearest-exact", _interpolate)
