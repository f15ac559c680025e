"""Pooling of dequantized values, as the single nodes that runtimes have integer kernels for."""

from typing import Any

from torch import Tensor

from exportsafe.patterns._shared.axes import each_rank, spatial_rank
from exportsafe.patterns.quantized._shared.grids import is_dequantized
from exportsafe.patterns.quantized.quantized_tensor import PATTERN
from exportsafe.patterns.resize._shared.maxima import has_kernel
from exportsafe.patterns.resize._shared.windows import output_sizes, pool_node, sliding
from exportsafe.rules import Tier, decline, known, onnx_op


@PATTERN.rewrites(*each_rank("max_pool{}d"), priority=Tier.SPECIAL)
def max_pool(x: Tensor, *options: Any) -> Any:
    """No level stands for NaN or infinity, so the windows need no mending."""
    if not is_dequantized(x) or x.ndim != spatial_rank() + 2:
        return decline("the input is no quantized batch")
    windows = sliding(x.shape[2:], *options)
    if not has_kernel(windows):
        return decline("MaxPool cannot take this window")
    for window in windows:
        window.validate()
    return pool_node("MaxPool", x, windows)


@PATTERN.rewrites(*each_rank("adaptive_avg_pool{}d"), priority=Tier.SPECIAL)
def global_average(x: Tensor, output_size: Any) -> Any:
    if not is_dequantized(x) or x.ndim != spatial_rank() + 2:
        return decline("the input is no quantized batch")
    if not all(known(size == 1) for size in output_sizes(x, output_size, x.ndim - 2)):
        return decline("the average is not global")
    return onnx_op("GlobalAveragePool", x, shape=(*x.shape[:2], *[1] * (x.ndim - 2)))
