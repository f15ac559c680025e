"""Weights that an ONNX operator wants in another layout."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.core.trace import current

REARRANGEMENT = "rearrangement"


@dataclass(frozen=True)
class Rearrangement:
    """How a value is made from `sources`, which are the trace's values and later the graph's."""

    layout: Hashable
    arrange: Callable[..., torch.Tensor]
    sources: tuple[Any, ...]


def rearranged(
    layout: Hashable, arrange: Callable[..., torch.Tensor], tensors: Sequence[torch.Tensor]
) -> torch.Tensor:
    """`arrange(*tensors)`, marked so that the file can store it if they are weights. `layout` names it."""
    result = value_of(arrange(*tensors))
    mark = {REARRANGEMENT: Rearrangement(layout, arrange, tuple(map(value_of, tensors)))}
    return as_tensor(current().record("Identity", [result], mark, [result.meta.dense()])[0])
