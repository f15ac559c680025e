from typing import Any

import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.resize._shared import interpolation
from exportsafe.rules import Pattern, decline, is_static

PATTERN = Pattern(
    "tensor-scale-resize",
    title="`F.interpolate` by a scale or to a size that is an input",
    cause="`F.interpolate` wants its scale as a Python float, and torch.export has none to give it.",
    cure="The output's size and the positions to sample are computed in the graph, as torch computes them.",
)


def _per_axis(amounts: Any, count: int) -> list[Any]:
    return list(amounts) if isinstance(amounts, (list, tuple)) else [amounts] * count


def _recomputed(x: Tensor, axis: int, scale: Any) -> Any:
    if isinstance(scale, Tensor):  # torch multiplies in the tensor's own dtype
        return (scale * x.shape[axis]).long().item()
    return interpolation.scaled_size(x, axis, scale)


def _check_options(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"align_corners cannot be set with mode {mode!r}")
    if antialias and (mode not in ("bilinear", "bicubic", "lanczos") or x.ndim != 4):
        raise ValueError(f"antialias cannot be set with mode {mode!r} on {x.ndim} dimensions")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("mode 'lanczos' needs antialias=True and no align_corners")


@PATTERN.intercepts(F.interpolate)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    spatial = input.ndim - 2
    amounts = _per_axis(scale_factor if size is None else size, spatial)
    if (size is None) == (scale_factor is None) or len(amounts) != spatial:
        return decline("it needs either a size or a scale for each axis")
    has_tensor = any(isinstance(amount, Tensor) for amount in amounts)
    if not has_tensor and (size is not None or is_static(*amounts)):
        return decline("torch's own operators take these numbers")
    if size is not None:
        if any(isinstance(n, Tensor) and n.is_floating_point() for n in amounts):
            return decline("torch rejects a size that is a float")
        sizes, scales = [as_number(amount) for amount in amounts], None
    elif recompute_scale_factor or mode == "area":
        sizes, scales = [_recomputed(input, axis, scale) for axis, scale in enumerate(amounts, 2)], None
    elif has_tensor:
        return decline("torch takes a tensor as a scale only with recompute_scale_factor")
    else:
        sizes, scales = None, amounts
    _check_options(input, mode, align_corners, antialias)
    return interpolation.resample(
        interpolation.describe(input, sizes, scales, align_corners), mode, antialias
    )
