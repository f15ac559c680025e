from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.indexing._shared.layout import flat
from exportsafe.patterns.indexing._shared.selection import select, select_along, write
from exportsafe.rules import Pattern, decline, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "index-assignment",
    title="Writing through index tensors",
    cause="A mask beside an index tensor and put() are not translated, int32 indices do not load, a write on "
    "an inner axis transposes the whole tensor twice, and threads race on a repeated index.",
    cure="One scatter writes whole rows where they lie. Of several writes to a row, the last stays.",
)


@PATTERN.rewrites("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    return decline("it accumulates") if accumulate else write(select(x, indices), values)


@PATTERN.rewrites("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return aten.index_put(flat(x), [flat(index)], flat(source), accumulate).reshape(x.shape)


@PATTERN.rewrites("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    value = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    dim, rows = wrap_dim(dim, x.ndim), torch.atleast_1d(x)
    return write(select_along(rows, dim, flat(index)), value).reshape(x.shape)
