"""Cuts a batch into the patches that a convolution would see."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.resize._shared.axes import pick
from exportsafe.patterns.resize._shared.windows import Window, padded
from exportsafe.rules import capabilities, known, onnx_op

_MOST_SLICES = 7


def space_to_depth(x: Tensor, block: int) -> Tensor:
    """[..., height, width] to [plane, block * block, rows, columns]."""
    planes, (height, width) = math.prod(x.shape[:-2]), x.shape[-2:]
    shape = [planes, block * block, height // block, width // block]
    return onnx_op("SpaceToDepth", x.reshape(planes, 1, height, width), blocksize=block, shape=shape)


def _tiles(x: Tensor, rows: Window, columns: Window) -> bool:
    """Whether the patches are squares that touch, in a dtype that SpaceToDepth takes."""
    if not (rows.is_fixed and columns.is_fixed and x.is_floating_point()):
        return False
    return all(w.kernel == w.stride == rows.kernel and w.dilation == 1 for w in (rows, columns))


def _image_patches(x: Tensor, rows: Window, columns: Window) -> Tensor:
    """Only the first step moves single elements; the second, which is larger, copies whole rows."""
    if _tiles(x, rows, columns):
        for axis, window in enumerate((rows, columns), 2):
            if not known(x.shape[axis] == window.count * window.kernel):
                x = x.narrow(axis, 0, window.count * window.kernel)
        return space_to_depth(x, rows.kernel)
    taps, width = columns.kernel, columns.count
    if columns.is_fixed and columns.stride == 1 and taps <= _MOST_SLICES and capabilities().tuned_for_cpu:
        shifted = torch.stack([x.narrow(3, tap * columns.dilation, width) for tap in range(taps)], 3)
    else:
        shifted = pick(x, 3, columns.places(x).t())
    lines = shifted.reshape(*x.shape[:2], x.shape[2] * taps, width)
    return pick(lines, 2, rows.places(x).t()[:, None] * taps + steps(taps, x)[:, None])


def patches(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """[batch, channel, *lengths] to [batch, channel * tap, window]."""
    for window in windows:
        window.validate()
    y, count = padded(x, windows), len(windows)
    if count == 2:
        y = _image_patches(y, *windows)
    else:
        for axis in reversed(range(count)):
            y = pick(y, axis + 2, windows[axis].places(x).t())
        y = y.permute(0, 1, *range(2, y.ndim, 2), *range(3, y.ndim, 2))
    depth = x.shape[1] * math.prod(window.kernel for window in windows)
    return y.reshape(x.shape[0], depth, math.prod(window.count for window in windows))
