"""Weights that an ONNX operator wants in another layout."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import torch

from exportsafe.compat import dispatch
from exportsafe.tracing.tensors import known_data
from exportsafe.tracing.trace import current


def rearranged(
    layout: Hashable, arrange: Callable[..., torch.Tensor], tensors: Sequence[torch.Tensor]
) -> torch.Tensor:
    """`arrange(*tensors)`, stored in the file if they depend on no input. `layout` names what it does."""
    trace, data = current(), [known_data(x) for x in tensors]
    if any(x is None for x in data):
        return arrange(*tensors)
    key = "rearranged", layout, *map(id, data)
    if key not in trace.memo:  # past the journal: like any weight, it serves every path
        with dispatch.real_tensors():
            result = arrange(*data).contiguous()
        trace.memo[key] = result, data
        names = (
            node.kwargs["name"] for *_, node in trace.weights.values() if node.kwargs["tensor"] is data[0]
        )
        name = next(names, None)
        if name and f"{name}.rearranged" not in trace.weight_names.values():
            trace.weight_names[id(result)] = f"{name}.rearranged"
    return trace.memo[key][0]
