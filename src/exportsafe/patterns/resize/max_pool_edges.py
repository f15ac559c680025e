from typing import Any

import torch

from exportsafe.patterns._shared.axes import each_rank, spatial_rank
from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import sliding
from exportsafe.rules import Pattern, operator_name

PATTERN = Pattern(
    "max-pool-edges",
    title="Max pooling over NaN or negative infinity",
    cause="ONNX Runtime's MaxPool drops a NaN or keeps it, depending on its place in the window, and can "
    "turn -inf into the lowest finite number.",
    cure="The windows that hold a NaN, or only -inf, are found and given that value.",
)


@PATTERN.rewrites(*each_rank("max_pool{}d max_pool{}d_with_indices"))
def pool(x: torch.Tensor, *arguments: Any) -> Any:
    with_indices = operator_name().endswith("with_indices")
    results = max_pool(x, sliding(x.shape[-spatial_rank() :], *arguments), with_indices)
    return results if with_indices else results[0]
