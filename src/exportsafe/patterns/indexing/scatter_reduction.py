import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.indexing._shared.combining import accumulate, can_group, combine
from exportsafe.patterns.indexing._shared.grouping import grouping_pays
from exportsafe.patterns.indexing._shared.layout import (
    expanded_here,
    is_expanded,
    same_shape,
    unexpanded,
    worth_tuning,
)
from exportsafe.patterns.indexing._shared.selection import select_rows, write
from exportsafe.rules import Pattern, check, cond, decline, known, onnx_op, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "scatter-reduction",
    title="scatter, scatter_add and scatter_reduce",
    cause='The reduction "mean" keeps one value, the maximum forgets NaN and -inf, and a source that is '
    "larger than the index, or of half precision, fails when the graph runs.",
    cure="The source is cut to the index, means are divided by their counts, and an expanded index moves "
    "whole rows.",
)


def _cut_to(src: Tensor, index: Tensor) -> Tensor:
    check(src.ndim == index.ndim, "the index must have as many dimensions as the source")
    for axis, size in enumerate(index.shape):
        if not known(size == src.shape[axis]):  # a source that is too small fails in the scatter
            shape = [*index.shape[: axis + 1], *src.shape[axis + 1 :]]
            src = onnx_op("Slice", src, [0], [size], [axis], shape=shape)
    return src


def _picks_columns(x: Tensor, dim: int, index: Tensor) -> bool:
    """Whether it scatters along the last axis, by an index that was expanded over the one before."""
    if not 0 < dim == x.ndim - 1 or index.ndim != x.ndim or known(x.shape[-2] == 1):
        return False
    return known(unexpanded(index).shape[-2] == 1) and known(index.shape[-2] == x.shape[-2])


def _scatter(
    x: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None, include_self: bool = True
) -> Tensor:
    """`reduce` is None to overwrite."""
    if known(index.numel() == 0):
        return x.clone()
    shape, dim = x.shape, wrap_dim(dim, x.ndim)
    x, index = torch.atleast_1d(x), torch.atleast_1d(index).long()
    is_tensor = isinstance(src, Tensor)
    src = _cut_to(torch.atleast_1d(src), index) if is_tensor else x.new_full((), src).expand(index.shape)
    rows = select_rows(x, dim, index) if worth_tuning(index.numel()) else None
    if rows is not None:
        return write(rows, src) if reduce is None else accumulate(rows, src, reduce, include_self)
    if reduce is None:
        return onnx_op("ScatterElements", x, expanded_here(index), src, axis=dim).reshape(shape)

    def by_element() -> Tensor:
        return combine(x, dim, expanded_here(index), src, reduce, include_self).reshape(shape)

    def transposed() -> Tensor:
        spread = unexpanded(index).mT.expand(src.mT.shape)
        return _scatter(x.mT, dim - 1, spread, src.mT, reduce, include_self).mT.contiguous()

    if not _picks_columns(x, dim, index) or not can_group(x, reduce):
        return by_element()
    # Transposing takes about half of what grouping saves.
    count = math.prod(src.shape[:-2]) * src.shape[-1]
    pays = grouping_pays(math.prod(x.shape[:-2]) * x.shape[-1], count, x.shape[-2] // 2)
    return cond(pays, transposed, by_element)


def _is_plain(x: Tensor, index: Tensor, src: Any) -> bool:
    """Whether a bare ScatterElements says it, and nothing is quicker."""
    fits = same_shape(index.shape, src.shape) if isinstance(src, Tensor) else type(src) is float
    if not fits or x.dtype != torch.float32 or not x.ndim or x.ndim != index.ndim:
        return False
    return not worth_tuning(index.numel()) or not is_expanded(index)


@PATTERN.rewrites("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(x: Tensor, dim: int, index: Tensor, src: Any, *, reduce: str | None = None) -> Any:
    if reduce is None and _is_plain(x, index, src):
        return decline("one ScatterElements says it")
    return _scatter(x, dim, index, src, reduce)


@PATTERN.rewrites("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    if _is_plain(x, index, src):
        return decline("one ScatterElements says it")
    return _scatter(x, dim, index, src, "sum")


@PATTERN.rewrites("scatter_reduce.two")
def scatter_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    return _scatter(x, dim, index, src, reduce, include_self)


_SEGMENT_REDUCTIONS = {"sum": 0.0, "mean": math.nan, "max": -math.inf, "min": math.inf, "prod": 1.0}


@PATTERN.rewrites("segment_reduce")
def segment_reduce(x: Tensor, reduce: str, *, axis: int = 0, initial: Any = None, **given: Any) -> Any:
    lengths, offsets = given.get("lengths"), given.get("offsets")
    if axis != 0:
        return decline("the segments must lie along axis 0")
    if initial is not None and reduce == "mean":
        return decline("a mean cannot take an initial value")
    if lengths is None:
        x, lengths = x[offsets[0] : offsets[-1]], offsets.diff()  # type: ignore[index, union-attr]
    check(lengths.sum() == x.shape[0], "the segments' lengths must add up to the size of the data")
    start = x.new_full(
        (lengths.shape[0], *x.shape[1:]), _SEGMENT_REDUCTIONS[reduce] if initial is None else initial
    )
    segment = torch.repeat_interleave(lengths, output_size=x.shape[0])
    index = segment.view(-1, *[1] * (x.ndim - 1)).expand(x.shape)
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return _scatter(start, 0, index, x, reduce, include_self=reduce != "mean")
