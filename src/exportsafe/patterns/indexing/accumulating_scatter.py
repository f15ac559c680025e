from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.indexing._shared import combining
from exportsafe.patterns.indexing._shared.layout import flat
from exportsafe.patterns.indexing._shared.selection import select, select_along
from exportsafe.rules import Pattern, decline, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "accumulating-scatter",
    title="Adding at repeated indices",
    cause="index_add and index_put(accumulate=True) become a ScatterND, whose threads race on a repeated "
    "index and lose terms. index_reduce is not translated.",
    cure="The terms are combined by kernels that give each element to one thread.",
)


@PATTERN.rewrites("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    if not accumulate:
        return decline("it overwrites, and does not accumulate")
    return combining.accumulate(select(x, indices), values, "sum")


@PATTERN.rewrites("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    if not (isinstance(alpha, (int, float)) and alpha == 1):
        source = source * source.new_full((), alpha)
    entries = [*[None] * wrap_dim(dim, x.ndim), flat(index)]
    return aten.index_put(torch.atleast_1d(x), entries, source, True).reshape(x.shape)


@PATTERN.rewrites("index_reduce")
def index_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    picked = select_along(torch.atleast_1d(x), wrap_dim(dim, x.ndim), flat(index))
    return combining.accumulate(picked, source, reduce, include_self).reshape(x.shape)
