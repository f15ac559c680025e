from __future__ import annotations

import functools
from typing import Any

import torch

from exportsafe.patterns.resize._shared.averages import average_pool
from exportsafe.patterns.resize._shared.windows import sliding
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "average-pool-divisor",
    title="Average pooling with divisor_override or ceil_mode",
    cause="divisor_override is ignored. With ceil_mode, ONNX may count one window more than torch, and "
    "divide the last one by another number.",
    cure="The windows are padded as in torch, and each is divided by torch's divisor.",
)


def _pool(
    count: int,
    x: torch.Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Any:
    windows = sliding(x.shape[-count:], kernel, stride, padding, 1, ceil_mode)
    is_spelled_out = len(kernel) == count and len(stride or kernel) == count
    if is_spelled_out and divisor is None and not ceil_mode:
        return NotImplemented
    return average_pool(x, windows, count_include_pad, divisor)


for _count in (1, 2, 3):
    PATTERN.rewrites(f"aten::avg_pool{_count}d")(functools.partial(_pool, _count))
