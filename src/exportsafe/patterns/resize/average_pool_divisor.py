from typing import Any

import torch

from exportsafe.patterns._shared.axes import each_rank, spatial_rank
from exportsafe.patterns.resize._shared.averages import average_pool
from exportsafe.patterns.resize._shared.windows import sliding
from exportsafe.rules import Pattern, decline

PATTERN = Pattern(
    "average-pool-divisor",
    title="Average pooling with divisor_override or ceil_mode",
    cause="divisor_override is ignored. With ceil_mode, ONNX may count one window more than torch, and "
    "divide the last one by another number.",
    cure="The windows are padded as in torch, and each is divided by torch's divisor.",
)


@PATTERN.rewrites(*each_rank("avg_pool{}d"))
def pool(
    x: torch.Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Any:
    count = spatial_rank()
    windows = sliding(x.shape[-count:], kernel, stride, padding, 1, ceil_mode)
    is_spelled_out = len(kernel) == count and len(stride or kernel) == count
    if is_spelled_out and divisor is None and not ceil_mode:
        return decline("one AveragePool says it")
    return average_pool(x, windows, count_include_pad, divisor)
