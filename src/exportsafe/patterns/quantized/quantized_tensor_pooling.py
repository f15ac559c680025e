"""Pooling of dequantized values, as the single nodes that runtimes have integer kernels for."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor

from exportsafe.patterns.quantized._shared.grids import is_dequantized
from exportsafe.patterns.quantized.quantized_tensor import PATTERN
from exportsafe.patterns.resize._shared.maxima import has_kernel
from exportsafe.patterns.resize._shared.windows import output_sizes, pool_node, sliding
from exportsafe.tracing import known, onnx_op


def _max_pool(rank: int, x: Tensor, *options: Any) -> Any:
    """No level stands for NaN or infinity, so the windows need no mending."""
    if not is_dequantized(x) or x.ndim != rank + 2:
        return NotImplemented
    windows = sliding(x.shape[2:], *options)
    if not has_kernel(windows):
        return NotImplemented
    for window in windows:
        window.validate()
    return pool_node("MaxPool", x, windows)


def _global_average(rank: int, x: Tensor, output_size: Any) -> Any:
    if not is_dequantized(x) or x.ndim != rank + 2:
        return NotImplemented
    if not all(known(size == 1) for size in output_sizes(x, output_size, rank)):
        return NotImplemented
    return onnx_op("GlobalAveragePool", x, shape=(*x.shape[:2], *[1] * rank))


for _rank in (1, 2, 3):
    PATTERN.rewrites(f"aten::max_pool{_rank}d", priority=1)(functools.partial(_max_pool, _rank))
    PATTERN.rewrites(f"aten::adaptive_avg_pool{_rank}d", priority=1)(
        functools.partial(_global_average, _rank)
    )
