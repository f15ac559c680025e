"""`F.interpolate` in every mode, with torch's output size and rounding. Sizes and scales may be symbolic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.resize._shared import filters, kernels
from exportsafe.patterns.resize._shared.averages import adaptive_average
from exportsafe.patterns.resize._shared.axes import choose, number, pick, quotient
from exportsafe.patterns.resize._shared.kernels import Axis
from exportsafe.patterns.resize._shared.windows import require
from exportsafe.rules import capabilities, check, cond, is_static, known, onnx_op

_KINDS = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_KINDS |= {"lanczos": "lanczos"}
_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
_NOT_POSITIVE = "Input and output sizes should be greater than 0"
_SMALL_IMAGE = 128  # up to this height plus width, torch takes another kernel for nearest neighbours


def _floor_of_product(length: Tensor, scale: Tensor) -> Tensor:
    """Exact in float32, where 10 * 0.7 would round up to 7: the scale is taken eight bits at a time."""
    whole = (length * scale).floor()
    coarse, fine = ((scale * unit).floor() / unit for unit in (2**8, 2**16))
    excess = (length * coarse - whole) + length * (fine - coarse) + length * (scale - fine)
    return whole.long() - (excess < 0).long()


def scaled_size(x: Tensor, axis: int, scale: Any) -> Any:
    """floor(length * scale), in float64 as in torch."""
    length = x.shape[axis]
    if is_static(scale) and float(scale).is_integer():
        return length * int(scale)
    if is_static(scale, length):
        return int(length * scale)
    if not is_static(scale) and not capabilities().has_float64:
        return _floor_of_product(number(length, torch.float32, x), number(scale, torch.float32, x)).item()
    return (number(length, torch.float64, x) * number(scale, torch.float64, x)).long().item()


def describe(
    x: Tensor, sizes: Sequence[Any] | None, scales: Sequence[Any] | None, align_corners: bool | None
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
    check(not any(known(size <= 0) for size in sizes), _NOT_POSITIVE)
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


def _is_small_image(axes: Sequence[Axis]) -> Any:
    return len(axes) == 2 and axes[0].size + axes[1].size <= _SMALL_IMAGE


def _picks_as_resize(axes: Sequence[Axis]) -> Tensor:
    """Whether torch, Resize and exact arithmetic all agree on each nearest neighbour."""
    agreements = []
    for axis in axes:
        outputs = steps(axis.size, axis.x)
        exact = quotient(outputs * axis.length, axis.size)
        factor = number(axis.size, torch.float32, axis.x) / number(axis.length, torch.float32, axis.x)
        in_torch = kernels.nearest(axis, False, _is_small_image(axes))
        agreements.append((in_torch == exact) & ((outputs.float() / factor).long() == exact))
    return torch.cat(agreements).all()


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
        if all(map(_whole_factor, axes)):
            return True
        is_fixed = all(axis.scale is None and is_static(axis.size, axis.length) for axis in axes)
        return is_fixed and bool(_picks_as_resize(axes))
    if antialias or not axes[0].x.is_floating_point() or axes[0].x.dtype == torch.float64:
        return False
    is_fast = mode != "bicubic" or not capabilities().tuned_for_cpu
    return is_fast and all(map(_is_plain_ratio, axes))


def stock_is_right(axes: Sequence[Axis], mode: str) -> bool:
    """torch.onnx gives Resize the size or the scale, depending on the overload, so both must do."""
    scales_fit = all(axis.scale is None or _linear_scale(axis) == axis.scale for axis in axes)
    return mode != "nearest-exact" and scales_fit and _resize_suffices(axes, mode, antialias=False)


def _resize(axes: Sequence[Axis], scales: Sequence[Any] | None, **attributes: Any) -> Tensor:
    x, sizes = axes[0].x, [axis.size for axis in axes]
    shape = [*x.shape[:2], *sizes]
    if scales is None:
        return onnx_op("Resize", x, None, None, shape, shape=shape, **attributes)
    factors = torch.stack([torch.as_tensor(n, dtype=torch.float32, device=x.device) for n in (1, 1, *scales)])
    return onnx_op("Resize", x, None, factors, shape=shape, **attributes)


def _nearest(axes: Sequence[Axis], exact: bool) -> Tensor:
    def by_resize(factors: Sequence[Any] | None = None) -> Tensor:
        return _resize(axes, factors, nearest_mode="floor", coordinate_transformation_mode="asymmetric")

    def gathered() -> Tensor:
        y, shrinks = axes[0].x, known(axes[0].size < axes[0].length)
        for axis in axes if shrinks else reversed(axes):  # the last axis is the slowest
            y = pick(y, axis.index, kernels.nearest(axis, exact, _is_small_image(axes)))
        return y

    if all(factors := [_whole_factor(axis) for axis in axes]):
        return by_resize(factors)
    if exact or not capabilities().tuned_for_cpu or axes[0].x.dtype not in (torch.float32, torch.uint8):
        return gathered()
    return cond(_picks_as_resize(axes), by_resize, gathered)


def _bytes(axes: Sequence[Axis], kind: str, antialias: bool) -> Tensor:
    """torch filters uint8 in fixed point, columns first, and rounds after each pass."""
    y = axes[0].x.to(torch.float64 if antialias else torch.float32)  # wide enough for exact sums
    for axis in reversed(axes):
        if known(axis.size == axis.length):
            continue
        if antialias:
            taps = kernels.antialiasing(axis, kind, torch.float64)
        else:
            taps = kernels.interpolating(axis, kind, torch.float64, keeps_same_size=True)
        y = filters.apply_to_finite(y, axis.index, kernels.fixed_point(taps, axis.length))
        y = (y + 0.5).floor().clamp(0, 255)
    return y.to(torch.uint8)


def _likely_grows(axis: Axis) -> bool:
    """An image of any size that goes to a fixed size is mostly made smaller."""
    if axis.scale is not None and is_static(axis.scale):
        return bool(axis.scale > 1)
    return not is_static(axis.size)


def _filtered(axes: Sequence[Axis], kind: str, antialias: bool) -> Tensor:
    y, taps = widened(axes[0].x), {}
    for axis in axes:
        if known(axis.size == axis.length) and (antialias or kind == "linear"):
            continue
        if antialias:
            taps[axis.index] = kernels.antialiasing(axis, kind, y.dtype)
        else:
            taps[axis.index] = kernels.interpolating(axis, kind, y.dtype, keeps_same_size=kind == "linear")
    return filters.apply(y, taps, grows=not antialias and _likely_grows(axes[0])).to(axes[0].x.dtype)


def _single_factor(axis: Axis) -> Tensor:
    """The scale in float32, rounded up where rounding down would lose the last row."""
    factor = number(axis.scale, torch.float32, axis.x)
    factor = torch.where(factor.double() * axis.length < axis.size, factor * (1 + 2.0**-23), factor)
    return choose(axis.size == axis.length, torch.ones_like(factor), factor)


def _by_run_time_scale(axes: Sequence[Axis], kind: str) -> Tensor:
    """One Resize that gives no fewer rows than torch, however a runtime rounds, and a Slice of those."""
    x, first, factors = axes[0].x, axes[0], []
    for axis in axes:
        factor = number(axis.scale, torch.float32, x)
        is_near = factor * axis.length < number(axis.size, torch.float32, x) * (1 + 2.0**-22)
        is_whole = (factor * 16).floor() == factor * 16  # then no product is rounded
        factor = torch.where(is_near & ~is_whole, factor * (1 + 2.0**-22), factor)
        factors.append(choose(kind == "linear" and axis.size == axis.length, torch.ones_like(factor), factor))
    starts: list[Any] = [0] * len(axes)
    ends, strides = [axis.size for axis in axes], [1] * len(axes)
    if kind == "cubic":
        # ONNX Runtime copies an image whose size stays. Of three times the rows, every third is torch's.
        stays = (first.size == first.length) & (axes[1].size == axes[1].length)
        starts[0] = number(stays, torch.int64, x).item()
        strides[0] = 1 + 2 * starts[0]
        factors[0], ends[0] = factors[0] * strides[0], ends[0] * strides[0]
    scales = torch.cat([x.new_ones(2, dtype=torch.float32), torch.stack(factors)])
    resized = onnx_op("Resize", x, None, scales, shape=[*x.shape[:2], *[None] * len(axes)], mode=kind)
    shape = [*x.shape[:2], *(axis.size for axis in axes)]
    return onnx_op("Slice", resized, starts, ends, [axis.index for axis in axes], strides, shape=shape)


def _linear_by_scale(axes: Sequence[Axis]) -> Tensor:
    """Resize is used wherever its float32 product comes to torch's size."""
    scales = [_linear_scale(axis) for axis in axes]
    if all(scales):
        return _resize(axes, scales, mode="linear")
    if not capabilities().tuned_for_cpu or any(axis.scale is None for axis in axes):
        return _filtered(axes, "linear", antialias=False)
    factors = [_single_factor(axis) for axis in axes]
    fits = [
        (factor.to(dtype) * axis.length).long() == axis.size
        for factor, axis in zip(factors, axes, strict=True)
        for dtype in (torch.float32, torch.float64)  # the kernel's and the shape inference's
    ]
    return cond(
        torch.stack(fits).all(),
        lambda: _resize(axes, factors, mode="linear"),
        lambda: _filtered(axes, "linear", antialias=False),
    )


def resample(axes: Sequence[Axis], mode: str, antialias: bool) -> Tensor:
    x = axes[0].x
    for axis in axes:
        require(axis.size > 0, _NOT_POSITIVE)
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
    if kind == "lanczos" or antialias or x.dtype == torch.float64 or axes[0].align_corners:
        return _filtered(axes, kind, antialias)
    if not capabilities().tuned_for_cpu and not is_static(*(axis.scale for axis in axes)):
        return _by_run_time_scale(axes, kind)
    if kind == "linear":
        return _linear_by_scale(axes)
    return _filtered(axes, kind, antialias)
