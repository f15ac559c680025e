from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.resize._shared.patches import space_to_depth
from exportsafe.patterns.resize._shared.windows import numbers, require
from exportsafe.rules import Pattern, decline, is_static

PATTERN = Pattern(
    "pixel-shuffle",
    title="Moving pixels into channels and back",
    cause="pixel_unshuffle becomes a slow six-axis Transpose, ONNX Runtime cannot shuffle most integer "
    "types, and a factor that comes from a shape is fixed at the example's.",
    cure="Each plane goes through SpaceToDepth; integers and run-time factors are reshaped and transposed.",
)


def _moved(x: Tensor, split: list[Any], order: list[int], shape: list[Any]) -> Tensor:
    lead = x.shape[:-3]
    axes = [*range(len(lead)), *(len(lead) + axis for axis in order)]
    return x.reshape(*lead, *split).permute(axes).reshape(*lead, *shape).clone()


@PATTERN.rewrites("pixel_shuffle")
def shuffle(x: Tensor, factor: Any) -> Any:
    if x.ndim < 3:
        return decline("it takes at least 3 dimensions")
    if is_static(factor) and (x.is_floating_point() or x.dtype == torch.uint8):
        return decline("one DepthToSpace says it")
    depth, height, width = x.shape[-3:]
    require(factor > 0, "the factor must be positive")
    require(depth % (factor * factor) == 0, "the channels must be divisible by the square of the factor")
    channels = depth // (factor * factor)
    shape = [channels, height * factor, width * factor]
    return _moved(x, [channels, factor, factor, height, width], [0, 3, 1, 4, 2], shape)


@PATTERN.rewrites("pixel_unshuffle")
def unshuffle(x: Tensor, factor: Any) -> Any:
    if x.ndim < 3:
        return decline("it takes at least 3 dimensions")
    channels, height, width = x.shape[-3:]
    require(factor > 0, "the factor must be positive")
    for length in (height, width):
        require(length % factor == 0, "the height and the width must be divisible by the factor")
    shape = [channels * factor * factor, height // factor, width // factor]
    if is_static(factor) and x.is_floating_point():
        return space_to_depth(x, factor).reshape(*x.shape[:-3], *shape)
    return _moved(x, [channels, shape[1], factor, shape[2], factor], [0, 2, 4, 1, 3], shape)


@PATTERN.intercepts(torch.pixel_shuffle)
def shuffle_at_run_time(input: Tensor, upscale_factor: Any) -> Any:
    (factor,) = numbers(upscale_factor, 1)
    return decline("the factor is fixed") if is_static(factor) else shuffle(input, factor)


@PATTERN.intercepts(torch.pixel_unshuffle)
def unshuffle_at_run_time(input: Tensor, downscale_factor: Any) -> Any:
    (factor,) = numbers(downscale_factor, 1)
    return decline("the factor is fixed") if is_static(factor) else unshuffle(input, factor)


@PATTERN.rewrites("native_channel_shuffle")
def shuffle_channels(x: Tensor, groups: Any) -> Tensor:
    return torch.channel_shuffle(x, groups)
