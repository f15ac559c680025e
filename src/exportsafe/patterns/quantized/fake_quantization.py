"""Rounding to a grid in floating point, as quantization-aware training does."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns._shared.operands import as_dtype, widened
from exportsafe.patterns.quantized._shared import grids
from exportsafe.patterns.quantized._shared.operands import on_floats, once_for, refuse, spellings
from exportsafe.rules import Pattern, known_data

PATTERN = Pattern(
    "fake-quantization",
    title="Fake quantization to any range",
    cause="Only the ranges of 8-bit integers have a lowering, so 4-bit training does not export. "
    "Nor does the fused observer of the default QAT settings.",
    cure="Ranges of 7 or 8 bits become QuantizeLinear and DequantizeLinear, with weights stored as integers. "
    "Other ranges are rounded and clamped in floating point. An observer that is on becomes state.",
)

_FEWEST_LEVELS = 127  # of a range that integer kernels are meant to run


def _byte_grid(x: Tensor, scale: Any, zero: Any, low: int, high: int, axis: int | None) -> grids.Grid | None:
    """None where no runtime would use an integer kernel: the formula is then the closer to torch's."""
    dtype = next((t for t in grids.BYTES if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max), None)
    is_fixed = all(isinstance(y, (int, float)) or _is_known(y) for y in (scale, zero))
    if dtype is None or high - low + 1 < _FEWEST_LEVELS or x.dtype != torch.float32 or not is_fixed:
        return None
    return grids.make_grid(scale, zero, dtype, low, high, axis=axis)


def _is_known(x: Any) -> bool:
    return isinstance(x, Tensor) and known_data(x) is not None


def _quantize(
    x: Tensor, scale: Any, zero: Any, low: int, high: int, axis: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rounded values, and which of them were within the range."""
    grid = _byte_grid(x, scale, zero, low, high, axis)
    shape = [] if axis is None else [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    scale, zero = as_dtype(scale, torch.float32).reshape(shape), as_dtype(zero, torch.float32).reshape(shape)
    unbounded = (widened(x) * scale.reciprocal()).round() + zero
    levels, inside = unbounded.clamp(low, high), (unbounded >= low) & (unbounded <= high)
    if grid is None:
        return ((levels - zero) * scale).to(x.dtype), inside
    if (data := known_data(levels)) is None:
        return grids.snap(x, grid), inside
    stored = once_for(data, lambda: data.to(grid.dtype))
    return grids.dequantize(*grids.without_overflow(stored, grid)), inside


@PATTERN.rewrites("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    return _quantize(x, scale, zero, low, high)


@PATTERN.rewrites("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def by_tensors(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    values, inside = _quantize(x, scale, zero, low, high)
    if _is_known(enabled) and enabled.item():
        return values, inside
    is_off = enabled.reshape(()) == 0
    return torch.where(is_off, x, values), inside | is_off


@PATTERN.rewrites("fake_quantize_per_channel_affine_cachemask")
def per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    if not zero.is_floating_point():
        return _quantize(x, scale, zero, low, high, axis)
    shape = [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    scale, zero = scale.view(shape), zero.view(shape)
    levels = (widened(x) * scale.reciprocal() + zero).round()  # a fraction is added before rounding
    return ((levels.clamp(low, high) - zero) * scale).to(x.dtype), (levels >= low) & (levels <= high)


@PATTERN.rewrites("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams")
def per_tensor_without_mask(x: Tensor, *options: Any) -> Tensor:
    return _quantize(x, *options)[0]


@PATTERN.rewrites("fake_quantize_per_channel_affine")
def per_channel_without_mask(x: Tensor, *options: Any) -> Tensor:
    return per_channel(x, *options)[0]


@PATTERN.rewrites("_fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, *_: Any) -> Tensor:
    return _quantize(x, scale, zero.round().clamp(low, high).int(), low, high)[0]


@PATTERN.rewrites("_fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *rest: Any) -> Tensor:
    low, high = rest[:2]
    return _quantize(x, scale, zero.round().clamp(low, high).int(), low, high, axis)[0]


def _fixed_parameters(x: Tensor, tensors: list[Tensor], options: tuple[Any, ...]) -> list[Tensor] | None:
    """The scale and zero point of a fused observer, if they are the same on every call.

    That holds while the observer is off, and for a weight whose range it has already found.
    """
    data: list[Any] = [known_data(tensor) for tensor in tensors]
    if any(tensor is None for tensor in data):
        return None
    is_observing = data[0]
    sample = known_data(x)
    with dispatch.real_tensors():
        if sample is None and is_observing.item():
            return None
        if sample is None:
            axis, is_per_channel = options[3:5]
            shape = [1] * x.ndim
            if is_per_channel:
                shape[axis] = x.shape[axis]
            sample = torch.zeros(shape, device=is_observing.device)
        after = [tensor.clone() for tensor in data]
        torch.fused_moving_avg_obs_fake_quant(sample, *after, *options)
        is_settled = all(map(torch.equal, data[2:4], after[2:4]))
        return after[4:] if is_settled or not is_observing.item() else None


def refuse_unused_observer() -> NoReturn:
    cause = "this observer has seen no data, so it has no range for each channel yet"
    refuse(cause, "call the model once before the export", PATTERN.id)


def _observe(x: Tensor, least: Tensor, greatest: Tensor, rate: float, axis: int | None) -> None:
    if axis is None:
        extremes = grids.extremes(x.float())
    else:
        extremes = torch.aminmax(x.float().movedim(axis, 0).reshape(x.shape[axis], -1), dim=1)
        if least.shape != extremes[0].shape:
            refuse_unused_observer()
    for running, new in zip((least, greatest), extremes, strict=True):
        running.copy_(torch.where(running.isinf(), new, running + rate * (new - running)))


@PATTERN.intercepts(*spellings("aten::fused_moving_avg_obs_fake_quant"))
@on_floats
def fused_with_observer(x: Tensor, *rest: Any) -> Tensor:
    tensors, options = list(rest[:6]), rest[6:]
    is_observing, is_enabled, least, greatest, scale, zero = tensors
    rate, low, high, axis, is_per_channel, is_symmetric = options
    axis = axis if is_per_channel else None
    fixed = _fixed_parameters(x, tensors, options)
    if fixed is None and is_observing:
        _observe(x, least, greatest, rate, axis)
    if not is_enabled:
        return x.clone()
    if fixed is None:
        chosen = grids.choose_parameters(least, greatest, low, high, is_symmetric)
        scale.copy_(chosen[0])
        zero.copy_(chosen[1])
    else:
        scale, zero = fixed
    return _quantize(x, scale, zero, low, high, axis)[0]
