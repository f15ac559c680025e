"""Reads the arguments of torch's many upsampling operators."""

from typing import Any

from torch import Tensor

from exportsafe.patterns._shared.axes import spatial_rank
from exportsafe.patterns.resize._shared.interpolation import describe, resample, stock_is_right
from exportsafe.rules import called_operator, decline, operator_name


def overloads(*names: str) -> list[str]:
    return [name + overload for name in names for overload in ("", ".vec")]


def upsample(x: Tensor, sizes: Any, *rest: Any) -> Any:
    """The rule for any of them. The operator's name says the mode, as in "_upsample_nearest_exact2d"."""
    kind, _, suffix = operator_name().partition("upsample_")[2].partition(f"{spatial_rank()}d")
    mode, antialias = kind.replace("_", "-"), suffix == "_aa"
    align_corners, scales = (False, rest) if mode.startswith("nearest") else (rest[0], rest[1:])
    if str(called_operator()).endswith(".vec"):
        (scales,) = scales
    else:
        scales = tuple(scale if scale is not None and scale > 0 else None for scale in scales)
    axes = describe(x, sizes, scales, align_corners)
    if not antialias and stock_is_right(axes, mode):
        return decline("one Resize gives torch's result")
    return resample(axes, mode, antialias)
