"""`F.interpolate` in every mode, with torch's output size and rounding. Sizes and scales may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from exportsafe.patterns.resize import filters, kernels
from exportsafe.patterns.resize.averages import adaptive_average
from exportsafe.patterns.resize.axes import number, pick, widened
from exportsafe.patterns.resize.kernels import Axis
from exportsafe.tracing import assume, check, cond, is_static, known, onnx_op, target

_KINDS = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_KINDS |= {"lanczos": "lanczos"}
_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
_SMALL_IMAGE = 128  # up to this height plus width, torch takes another kernel for nearest neighbours


def scaled_size(x: torch.Tensor, axis: int, scale: Any) -> Any:
    """floor(length * scale), in float64 as in torch."""
    length = x.shape[axis]
    if is_static(scale) and float(scale).is_integer():
        return length * int(scale)
    if is_static(scale, length):
        return int(length * scale)
    return (number(length, torch.float64, x) * number(scale, torch.float64, x)).long().item()


def describe(
    x: torch.Tensor, sizes: Sequence[Any] | None, scales: Sequence[Any] | None, align_corners: bool | None
) -> list[Axis]:
    given = sizes if sizes is not None else scales
    if given is None or not 1 <= len(given) == x.ndim - 2 <= 3:
        raise ValueError(
            f"interpolation takes a tensor of 3 to 5 dimensions, and a size or a scale for each but the "
            f"first two; got {x.ndim} dimensions and {given}"
        )
    scales = [None] * len(given) if scales is None else scales
    if sizes is None:
        sizes = [scaled_size(x, axis, scale) for axis, scale in enumerate(scales, 2)]
    for size in sizes:
        check(size > 0, "Input and output sizes should be greater than 0")
        assume(size > 0)
    return [
        Axis(x, index, size, None if align_corners else scale, bool(align_corners))
        for index, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2)
    ]


def _is_plain_ratio(axis: Axis) -> bool:
    """Whether the scale, if one was given, is just size / length."""
    if axis.scale is None or not is_static(axis.scale):
        return axis.scale is None
    if is_static(axis.length, axis.size):
        return bool(abs(axis.length * axis.scale - axis.size) <= 1e-9 * axis.size)
    return float(axis.scale).is_integer() and known(axis.size == axis.length * int(axis.scale))


def _whole_factor(axis: Axis) -> int | None:
    """k, if the axis grows k times and torch's rounded 1 / k sends output i to i // k."""
    if is_static(axis.length, axis.size):
        factor = axis.size // max(axis.length, 1)
    else:
        factor = next((k for k in range(1, 33) if known(axis.size == k * axis.length)), 0)
    if not (factor and known(axis.size == factor * axis.length) and _is_plain_ratio(axis)):
        return None
    return factor if float(np.float32(1 / factor)) * factor >= 1 - 2.0**-25 else None


def _linear_scale(axis: Axis) -> float | None:
    """The factor to give Resize, if it then finds torch's size and positions."""
    if axis.scale is None or not is_static(axis.scale):
        return None
    if is_static(axis.length, axis.size):
        fits = int(np.float32(axis.length) * np.float32(axis.scale)) == axis.size
        fits = fits and int(axis.length * float(np.float32(axis.scale))) == axis.size
        return 1.0 if axis.size == axis.length else axis.scale if fits else None
    is_exact = float(axis.scale * 16).is_integer()  # its products need no rounding in float32
    return axis.scale if is_exact and not 1 < axis.scale < 1.5 else None


def _resize_suffices(axes: Sequence[Axis], mode: str, antialias: bool) -> bool:
    """Whether one Resize to the output's size is the same as torch, and fast."""
    if mode in ("nearest", "nearest-exact"):
        return all(map(_whole_factor, axes))
    if antialias or not axes[0].x.is_floating_point() or axes[0].x.dtype == torch.float64:
        return False
    is_fast = mode != "bicubic" or target() != "cpu"
    return is_fast and all(map(_is_plain_ratio, axes))


def stock_is_right(axes: Sequence[Axis], mode: str) -> bool:
    """torch.onnx gives Resize the size or the scale, depending on the overload, so both must do."""
    scales_fit = all(axis.scale is None or _linear_scale(axis) == axis.scale for axis in axes)
    return mode != "nearest-exact" and scales_fit and _resize_suffices(axes, mode, antialias=False)


def _resize(axes: Sequence[Axis], scales: Sequence[Any] | None, **attributes: Any) -> torch.Tensor:
    x, sizes = axes[0].x, [axis.size for axis in axes]
    shape = [*x.shape[:2], *sizes]
    if scales is None:
        return onnx_op("Resize", x, None, None, shape, shape=shape, **attributes)
    factors = torch.tensor([1, 1, *scales], dtype=torch.float32, device=x.device)
    return onnx_op("Resize", x, None, factors, shape=shape, **attributes)


def _nearest(axes: Sequence[Axis], exact: bool) -> torch.Tensor:
    def repeated(factors: Sequence[Any]) -> torch.Tensor:
        return _resize(axes, factors, nearest_mode="floor", coordinate_transformation_mode="asymmetric")

    def gathered() -> torch.Tensor:
        y = axes[0].x
        small = len(axes) == 2 and axes[0].size + axes[1].size <= _SMALL_IMAGE
        shrinks = known(axes[0].size < axes[0].length)
        for axis in axes if shrinks else reversed(axes):  # the last axis is the slowest
            y = pick(y, axis.index, kernels.nearest(axis, exact, small))
        return y

    if all(factors := [_whole_factor(axis) for axis in axes]):
        return repeated(factors)
    if len(axes) == 2 and axes[0].scale is None and axes[1].scale is None and target() == "cpu":
        doubles = (axes[0].size == 2 * axes[0].length) & (axes[1].size == 2 * axes[1].length)
        return cond(doubles, lambda: repeated([2, 2]), gathered)  # a feature pyramid, and a fast kernel
    return gathered()


def _bytes(axes: Sequence[Axis], kind: str, antialias: bool) -> torch.Tensor:
    """torch filters uint8 in fixed point, columns first, and rounds after each pass."""
    y = axes[0].x.to(torch.float64 if antialias else torch.float32)  # wide enough for exact sums
    for axis in reversed(axes):
        if known(axis.size == axis.length):
            continue
        if antialias:
            taps = kernels.antialiasing(axis, kind, torch.float64)
        else:
            taps = kernels.interpolating(axis, kind, torch.float64, keeps_same_size=True)
        y = (filters.by_blocks(y, axis.index, kernels.fixed_point(taps, axis.length)) + 0.5).floor()
        y = y.clamp(0, 255)
    return y.to(torch.uint8)


def resample(axes: Sequence[Axis], mode: str, antialias: bool) -> torch.Tensor:
    x = axes[0].x
    if mode == "area":
        return adaptive_average(x, [axis.size for axis in axes])
    if mode in ("nearest", "nearest-exact"):
        return _nearest(axes, exact=mode == "nearest-exact")
    if _SPATIAL_AXES.get(mode) != len(axes):
        raise ValueError(f"there is no interpolation mode {mode!r} for a tensor of {x.ndim} dimensions")
    kind = _KINDS[mode]
    if x.dtype == torch.uint8:
        return _bytes(axes, kind, antialias)
    corners = "align_corners" if axes[0].align_corners else "half_pixel"
    if _resize_suffices(axes, mode, antialias):
        return _resize(axes, None, mode=kind, coordinate_transformation_mode=corners)
    scales = [_linear_scale(axis) for axis in axes]
    if kind == "linear" and not antialias and x.dtype != torch.float64 and all(scales):
        return _resize(axes, scales, mode=kind, coordinate_transformation_mode=corners)
    y, taps = widened(x), {}
    for axis in axes:
        if known(axis.size == axis.length) and (antialias or kind == "linear"):
            continue
        if antialias:
            taps[axis.index] = kernels.antialiasing(axis, kind, y.dtype)
        else:
            taps[axis.index] = kernels.interpolating(axis, kind, y.dtype, keeps_same_size=kind == "linear")
    return filters.apply(y, taps, grows=not antialias).to(x.dtype)


def interpolate(
    x: torch.Tensor,
    sizes: Sequence[Any] | None,
    scales: Sequence[Any] | None,
    mode: str,
    align_corners: bool | None,
    antialias: bool,
) -> torch.Tensor:
    """`F.interpolate`, for use in a rule. `sizes` or `scales` has an entry for each spatial axis."""
    return resample(describe(x, sizes, scales, align_corners), mode, antialias)
