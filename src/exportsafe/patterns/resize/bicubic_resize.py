from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exportsafe.patterns.resize._shared import upsampling
from exportsafe.patterns.resize._shared.interpolation import resample, stock_is_right
from exportsafe.patterns.resize._shared.kernels import Axis
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "bicubic-resize",
    title="Bicubic interpolation",
    cause="ONNX Runtime's cubic Resize is slow on the CPU, rounds a fractional factor in another way than "
    "torch, and does nothing when the size stays the same.",
    cure="Rows and columns are filtered in turn, by small matrix products with torch's weights.",
)


def _bicubic(axes: Sequence[Axis], mode: str) -> Any:
    return NotImplemented if stock_is_right(axes, mode) else resample(axes, mode, antialias=False)


upsampling.rewrite(PATTERN, "upsample_bicubic2d", "bicubic", _bicubic)
