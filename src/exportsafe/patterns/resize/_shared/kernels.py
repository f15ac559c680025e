"""Which inputs torch's interpolation reads along one axis, and with what weights, rounded as on its CPU."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.resize._shared.axes import choose, greatest, number
from exportsafe.patterns.resize._shared.filters import Filter

_RADIUS = {"linear": 1, "cubic": 2, "lanczos": 3}


@dataclass(frozen=True)
class Axis:
    """An axis of `x` that goes to `size` entries. `scale` is the factor that the user gave, if any."""

    x: Tensor
    index: int
    size: Any
    scale: Any
    align_corners: bool

    @property
    def length(self) -> Any:
        return self.x.shape[self.index]

    def step(self, dtype: torch.dtype) -> Tensor:
        """The distance between two outputs, measured in inputs."""
        top, bottom = self.length, self.size
        if self.align_corners:
            top, bottom = (top - 1) * torch.sym_min(bottom - 1, 1), torch.sym_max(bottom - 1, 1)
        elif self.scale is not None:
            return self._divide(1.0, self.scale, torch.float64).to(dtype)
        return self._divide(top, bottom, dtype)

    def _divide(self, top: Any, bottom: Any, dtype: torch.dtype) -> Tensor:
        return number(top, dtype, self.x) / number(bottom, dtype, self.x)

    def centres(self, dtype: torch.dtype) -> Tensor:
        """The middle of each output, as an unrounded float64."""
        return (steps(self.size, self.x).double() + 0.5) * self.step(dtype).double()

    def sources(self, dtype: torch.dtype) -> Tensor:
        if self.align_corners:
            return steps(self.size, self.x).to(dtype) * self.step(dtype)
        return (self.centres(dtype) - 0.5).to(dtype)  # one rounding, as in a fused multiply-add


def nearest(axis: Axis, exact: bool, small_image: Any) -> Tensor:
    """The index of each output. torch has another kernel for small images, which rounds in its own way."""
    outputs = steps(axis.size, axis.x)

    def index(dtype: torch.dtype, small: bool) -> Tensor:
        if not exact:
            return (outputs.to(dtype) * axis.step(dtype)).float().long()
        return (axis.centres(dtype) if small else axis.sources(dtype).double() + 0.5).float().long()

    found = index(torch.float64 if axis.x.dtype == torch.float64 else torch.float32, small=False)
    if small_image is not False:
        other = index(torch.float32, small=True)
        if not exact and axis.scale is not None:
            other = choose(axis.size == 2 * axis.length, (outputs * 0.5).long(), other)
            other = choose(axis.size == axis.length, outputs, other)
        found = choose(small_image, other, found)
    return found.clamp(0, axis.length - 1)


def _response(kind: str, distance: Tensor, a: float) -> Tensor:
    d = distance.abs()
    if kind == "linear":
        return (1 - d).clamp(min=0)
    if kind == "lanczos":
        return torch.where(d < 3, torch.sinc(d) * torch.sinc(d / 3), 0.0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return torch.where(d < 1, near, torch.where(d < 2, far, 0.0))


def interpolating(axis: Axis, kind: str, dtype: torch.dtype, keeps_same_size: bool) -> Filter:
    sources, radius = axis.sources(dtype), _RADIUS[kind]
    if keeps_same_size and axis.scale is not None:
        sources = choose(axis.size == axis.length, steps(axis.size, axis.x).to(dtype), sources)
    if kind == "linear":
        sources = sources.clamp(min=0)
    below = sources.floor()
    offsets = (steps(2 * radius, axis.x) + (1 - radius)).to(dtype)
    weights = _response(kind, offsets - (sources - below)[:, None], -0.75)
    return Filter(below.long() + (1 - radius), weights)


def antialiasing(axis: Axis, kind: str, dtype: torch.dtype) -> Filter:
    """The kernel is stretched over all the inputs that an output stands for."""
    stretch, centres = axis.step(dtype).clamp(min=1), axis.centres(dtype).to(dtype)
    if axis.scale is not None:
        same = axis.size == axis.length
        stretch = choose(same, torch.ones_like(stretch), stretch)
        centres = choose(same, steps(axis.size, axis.x).to(dtype) + 0.5, centres)
    support = stretch * _RADIUS[kind]
    first = ((centres - support).double() + 0.5).long().clamp(min=0)
    counts = ((centres + support).double() + 0.5).long().clamp(max=axis.length) - first
    offsets = steps(greatest(counts, 1), axis.x)
    distance = ((first[:, None] + offsets).to(dtype) - centres[:, None] + 0.5) / stretch
    weights = torch.where(offsets < counts[:, None], _response(kind, distance, -0.5), 0.0)
    sums = weights.sum(1, keepdim=True)
    return Filter(first, weights / torch.where(sums == 0, 1.0, sums), counts)


def fixed_point(taps: Filter, length: Any) -> Filter:
    """The weights for a uint8 image: multiples of the smallest power of two at which they fit an int16."""
    weights, largest = taps.weights, taps.weights.amax((0, 1))
    if taps.counts is None:  # taps past an end are added to the edge's before they are rounded
        offsets = steps(weights.shape[1], weights)
        index = (taps.first[:, None] + offsets).clamp(0, length - 1)
        same, earlier = index[:, :, None] == index[:, None], offsets <= offsets[:, None]
        running = (weights[:, None] * (same & earlier)).sum(2)
        weights, largest = torch.where((same & ~earlier).any(2), 0.0, running), running.amax((0, 1))
    joins = torch.tensor([2.0**bits for bits in range(23)], dtype=weights.dtype, device=weights.device)
    unit = torch.where(largest * joins + 0.5 < 2**15, joins, 1.0).amax(0)
    rounded = (weights.abs() * unit + 0.5).floor() * weights.sign()
    return Filter(taps.first, rounded / unit, taps.counts)
