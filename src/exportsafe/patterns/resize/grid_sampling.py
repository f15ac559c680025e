from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.resize._shared import sampling
from exportsafe.patterns.resize._shared.axes import number
from exportsafe.rules import Integer, Pattern, decline, onnx_op, opset

PATTERN = Pattern(
    "grid-sampling",
    title="grid_sample of a volume, or at positions far outside the image",
    cause="ONNX samples volumes only from opset 20. ONNX Runtime reads the wrong pixel at a huge or infinite "
    "position, and rounds a reflected position the other way.",
    cure="Positions are brought into range first. What GridSample cannot do is gathered.",
)
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")
_FAR = 1e4  # outside every image, yet a pixel's number still fits an integer


def _position(coordinate: Tensor, length: Integer, padding: str, align_corners: bool) -> Tensor:
    size = number(length, coordinate.dtype, coordinate)
    position = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if padding == "reflection":
        low, span = (0.0, (size - 1).clamp(min=1)) if align_corners else (-0.5, size)
        phase = torch.fmod((position - low).abs(), 2 * span)
        position = torch.minimum(phase, 2 * span - phase) + low
    if padding == "zeros":
        return position
    return torch.minimum(torch.where(position > 0, position, 0.0), size - 1)


def _by_gathering(x: Tensor, grid: Tensor, mode: str, padding: str, corners: bool) -> Tensor:
    points = widened(grid).flatten(1, -2)
    positions = [
        _position(points[:, :, -1 - axis], n, padding, corners) for axis, n in enumerate(x.shape[2:])
    ]
    if mode == "nearest":
        y = sampling.read(x, [position.round() for position in positions])
    else:
        y = sampling.blend(widened(x), positions).to(x.dtype)
    return y.reshape(*x.shape[:2], *grid.shape[1:-1])


@PATTERN.rewrites("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode_index: int, padding_index: int, corners: bool) -> Any:
    mode, padding = _MODES[mode_index], _PADDINGS[padding_index]
    if x.ndim not in ((4,) if mode == "bicubic" else (4, 5)) or grid.ndim != x.ndim:
        return decline("the ranks do not fit the mode")
    inside = grid
    if padding == "border" and mode != "bicubic":
        inside = grid.clamp(-1, 1)
    elif padding != "reflection":
        inside = grid.clamp(-_FAR, _FAR)
    if padding == "zeros" and (mode == "nearest" or x.ndim == 5):
        inside = torch.where(grid.isnan(), _FAR, inside)
    is_newer = x.ndim == 5 or x.dtype == torch.float64
    if (mode, padding) == ("nearest", "reflection") or (is_newer and opset() < 20 and mode != "bicubic"):
        y = _by_gathering(x, inside, mode, padding, corners)
    else:
        spelling = {"mode": mode.removeprefix("bi"), "version": 20} if x.ndim == 5 else {"mode": mode}
        attributes: dict[str, Any] = {"padding_mode": padding, "align_corners": int(corners), **spelling}
        y = onnx_op("GridSample", x, inside, shape=[*x.shape[:2], *grid.shape[1:-1]], **attributes)
    if mode == "bicubic" or (mode, padding, x.ndim) == ("bilinear", "zeros", 4):
        # Where a position is not finite, torch's weights are NaN. This adds 0 everywhere else.
        poison = onnx_op("MatMul", grid.flatten(0, 2), grid.new_zeros(2, 1), shape=[grid[..., 0].numel(), 1])
        y = y + poison.reshape(grid.shape[0], 1, *grid.shape[1:3])
    return y
