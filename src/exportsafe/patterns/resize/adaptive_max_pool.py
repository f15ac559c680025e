import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import each_rank, spatial_rank, steps
from exportsafe.patterns.resize._shared.averages import adaptive_windows, divides_evenly
from exportsafe.patterns.resize._shared.axes import number
from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import (
    functions,
    largest,
    output_sizes,
    require,
    sliding,
    winning_tap,
)
from exportsafe.rules import Pattern, decline, is_static, operator_name

PATTERN = Pattern(
    "adaptive-max-pool",
    title="Adaptive or fractional max pooling",
    cause="ONNX has neither. Only a fixed size that the output divides evenly can be exported.",
    cure="The graph computes the windows, gathers them and takes their maxima.",
)


@PATTERN.rewrites(*each_rank("adaptive_max_pool{}d"))
def pool(x: Tensor, output_size: Any) -> tuple[Tensor, ...]:
    count = spatial_rank()
    sizes, lengths = output_sizes(x, output_size, count), x.shape[-count:]
    if divides_evenly(x, sizes):
        kernel = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return max_pool(x, sliding(lengths, kernel, None, 0), with_indices=True)
    places = {}
    for axis, size in enumerate(sizes, x.ndim - count):
        require(x.shape[axis] > 0, "adaptive max pooling needs an input that is not empty")
        first, counts, longest = adaptive_windows(x.shape[axis], size, x)
        places[axis] = first[:, None] + torch.minimum(steps(longest, x), counts[:, None] - 1)
    values, indices = largest(x, places)
    is_global = is_static(*sizes) and set(sizes) == {1}
    return (x.amax(list(places), keepdim=True) if is_global else values), indices


@PATTERN.intercepts(*functions("adaptive_max_pool{}d adaptive_max_pool{}d_with_indices"))
def to_run_time_size(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    sizes = output_sizes(input, output_size, spatial_rank())
    if is_static(*sizes):
        return decline("the output size is fixed")
    results = pool(input, sizes)
    return results if return_indices or operator_name().endswith("with_indices") else results[0]


@PATTERN.rewrites("fractional_max_pool2d fractional_max_pool3d")
def fractional(x: Tensor, kernel: list[int], sizes: list[int], samples: Tensor) -> Any:
    """Each plane has its own windows, placed by its random sample."""
    count = len(kernel)
    if x.ndim == count + 1:
        return tuple(result.squeeze(0) for result in fractional(x[None], kernel, sizes, samples))
    samples = (samples.flip(2) if count == 2 else samples)[: x.shape[0]]  # in 2-D the width comes first
    planes, places = x.shape[:2], x.new_zeros((), dtype=torch.int64)
    for axis, (taps, size) in enumerate(zip(kernel, sizes, strict=True)):
        length, sample, outputs = x.shape[axis + 2], samples[:, :, axis, None], steps(size, x)
        require(size + taps - 1 <= length, "the window is too large for the input")
        stride = number(length - taps, x.dtype, x) / number(max(size - 1, 1), x.dtype, x)
        starts = ((outputs + sample) * stride).long() - (sample * stride).long()
        starts = torch.where(outputs == size - 1, number(length - taps, torch.int64, x), starts)
        shape = [1] * (2 * count)
        shape[axis], shape[count + axis] = size, taps
        places = places * length + (starts[..., None] + steps(taps, x)).reshape(*planes, *shape)
    places = places.reshape(*planes, *sizes, math.prod(kernel))
    values = x.flatten(2).gather(2, places.flatten(2)).reshape(places.shape)
    tap = winning_tap(values, values.ndim - 1)
    return values.gather(-1, tap).squeeze(-1), places.gather(-1, tap).squeeze(-1)
