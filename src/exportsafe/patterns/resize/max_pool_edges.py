from __future__ import annotations

import functools
from typing import Any

import torch

from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import sliding
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "max-pool-edges",
    title="Max pooling over NaN or negative infinity",
    cause="ONNX Runtime's MaxPool drops a NaN or keeps it, depending on its place in the window, and can "
    "turn -inf into the lowest finite number.",
    cure="The windows that hold a NaN, or only -inf, are found and given that value.",
)


def _pool(count: int, with_indices: bool, x: torch.Tensor, *arguments: Any) -> Any:
    results = max_pool(x, sliding(x.shape[-count:], *arguments), with_indices)
    return results if with_indices else results[0]


for _count in (1, 2, 3):
    PATTERN.rewrites(f"aten::max_pool{_count}d")(functools.partial(_pool, _count, False))
    PATTERN.rewrites(f"aten::max_pool{_count}d_with_indices")(functools.partial(_pool, _count, True))
