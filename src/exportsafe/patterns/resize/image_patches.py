from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.resize._shared.patches import patches
from exportsafe.patterns.resize._shared.windows import Window, numbers, require, sliding
from exportsafe.rules import Pattern, capabilities, decline, is_static

aten = torch.ops.aten
PATTERN = Pattern(
    "image-patches",
    title="F.unfold and F.fold",
    cause="An image without a batch axis fails, the kernel's size is fixed at the example's, and unfolding "
    "gathers and transposes single elements, which is slow.",
    cure="Patches are cut by copying whole rows, at any rank and with any kernel.",
)


@PATTERN.rewrites("im2col")
def unfold(x: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if x.ndim not in (3, 4) or x.is_complex():
        return decline("it takes a real tensor of 3 or 4 dimensions")
    windows = sliding(x.shape[-2:], kernel, stride, padding, dilation)
    return patches(x, windows) if x.ndim == 4 else patches(x[None], windows).squeeze(0)


def _add_patches(x: Tensor, windows: list[Window]) -> Tensor:
    """Adds each entry to the pixel that it came from. Those from the padding go to a spare place."""
    height, width = (window.length for window in windows)
    places = patches(steps(height * width, x).reshape(1, 1, height, width) + 1, windows)
    taps = places.shape[1]
    fits = (x.shape[1] % taps == 0) & (x.shape[2] == places.shape[2])
    require(fits, "the patches do not match the output's size and the kernel")
    planes = x.shape[0] * (x.shape[1] // taps)
    entries = x.reshape(planes, places.numel())
    sums = x.new_zeros(planes, height * width + 1).index_add(1, places.flatten(), entries)
    return sums[:, 1:].reshape(x.shape[0], x.shape[1] // taps, height, width)


@PATTERN.rewrites("col2im")
def fold(x: Tensor, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if x.ndim not in (2, 3) or x.is_complex():
        return decline("it takes a real tensor of 2 or 3 dimensions")
    size = numbers(size, 2)
    windows, batch = sliding(size, kernel, stride, padding, dilation), x if x.ndim == 3 else x[None]
    is_single = x.is_floating_point() and x.dtype != torch.float64
    if not (
        is_single and all(window.is_fixed for window in windows) and "Col2Im" not in capabilities().lacks
    ):
        image = _add_patches(batch, windows)
    elif x.ndim == 2:
        image = aten.col2im(batch, size, kernel, dilation, padding, stride)
    else:
        return decline("one Col2Im says it")
    return image if x.ndim == 3 else image.squeeze(0)


def _are_plain(*arguments: Any) -> bool:
    return all(is_static(*numbers(argument, 2)) for argument in arguments)


@PATTERN.intercepts(functional.unfold)
def unfold_at_run_time(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    arguments = kernel_size, dilation, padding, stride
    return decline("the window is fixed") if _are_plain(*arguments) else unfold(input, *arguments)


@PATTERN.intercepts(functional.fold)
def fold_at_run_time(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    arguments = kernel_size, dilation, padding, stride
    return decline("the window is fixed") if _are_plain(*arguments) else fold(input, output_size, *arguments)
