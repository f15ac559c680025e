from typing import Any

from torch import Tensor
from torch.nn import functional

from exportsafe.patterns._shared.axes import each_rank, spatial_rank
from exportsafe.patterns.resize._shared.averages import adaptive_average, divides_evenly
from exportsafe.patterns.resize._shared.interpolation import scaled_size
from exportsafe.patterns.resize._shared.windows import numbers, output_sizes
from exportsafe.rules import Pattern, Tier, decline, is_static

PATTERN = Pattern(
    "adaptive-average-pool",
    title='Adaptive average pooling, or interpolation with mode="area"',
    cause="ONNX has no adaptive pooling. The windows are fixed at the example's size, or gathered one "
    "element at a time.",
    cure="The graph computes the windows, and averages along each axis by small matrix products.",
)


@PATTERN.rewrites(*each_rank("adaptive_avg_pool{}d"))
def pool(x: Tensor, output_size: Any) -> Any:
    sizes = output_sizes(x, output_size, spatial_rank())
    if (is_static(*sizes) and set(sizes) == {1}) or (len(sizes) < 3 and divides_evenly(x, sizes)):
        return decline("the windows are all alike")
    return adaptive_average(x, sizes)


@PATTERN.rewrites("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def pool_in_windows(x: Tensor, sizes: list[Any]) -> Any:
    if len(sizes) == 2 and divides_evenly(x, sizes):
        return decline("the windows are all alike")
    return adaptive_average(x, sizes)


@PATTERN.intercepts(functional.adaptive_avg_pool1d)
def pool_to_run_time_length(input: Tensor, output_size: Any) -> Any:
    sizes = output_sizes(input, output_size, 1)
    return decline("the output size is fixed") if is_static(*sizes) else adaptive_average(input, sizes)


@PATTERN.intercepts(functional.interpolate, priority=Tier.FALLBACK)
def area_of_sequence(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any
) -> Any:
    """For one axis, torch passes the size to an operator that takes only a plain number."""
    if mode != "area" or input.ndim != 3 or (size is None) == (scale_factor is None):
        return decline("it is no area resize of one axis")
    if options.get("antialias") or options.get("align_corners") is not None:
        return decline("torch rejects these options for an area resize")
    if size is None:
        size = [scaled_size(input, 2, scale) for scale in numbers(scale_factor, 1)]
    return pool_to_run_time_length(input, size)
