import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns.indexing._shared.layout import (
    along,
    expanded_here,
    flat,
    gather,
    is_expanded,
    is_single,
    origin,
    worth_tuning,
)
from exportsafe.patterns.indexing._shared.selection import MASKS, read, require_mask, select, select_rows
from exportsafe.rules import Integer, Pattern, broadcast, check, decline, is_static, known, onnx_op, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "advanced-index",
    title="Reading with masks and index tensors",
    cause="A mask beside an index tensor is mistranslated, int32 indices do not load, and an index on an "
    "inner axis transposes the whole tensor.",
    cure="Masks become positions, and one gather reads whole rows from where they lie.",
)


def _under_mask(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    require_mask(x, axis, mask)
    merged = x.reshape([*x.shape[:axis], mask.numel(), *x.shape[axis + mask.ndim :]])
    count = mask.nonzero().shape[0]  # so that all that this mask selects is known to be of one length
    return onnx_op(
        "Compress", merged, flat(mask.bool()), axis=axis, shape=replaced(merged.shape, axis, count)
    )


def _counts_to(index: Tensor, size: Integer) -> bool:
    """Whether its elements are 0, 1, ... size - 1."""
    op, args, _ = origin(index)
    if op in (aten.unsqueeze.default, aten.view.default):
        return _counts_to(args[0], size)
    return op is aten.arange.default and known(index.numel() == size) and index.dtype == torch.int64


def _row_by_row(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor | None:
    """`x[arange(len(x))[:, None], columns[None]]`, as attention masks are built, is `x[:, columns]`."""
    if not rows.ndim == columns.ndim > 1 or columns.dtype != torch.int64 or not _counts_to(rows, x.shape[0]):
        return None
    if not is_single([*rows.shape[1:], columns.shape[0]]):
        return None
    picked = x if _counts_to(columns, x.shape[1]) else gather(x, 1, flat(columns))
    return picked.reshape([x.shape[0], *columns.shape[1:], *x.shape[2:]])


@PATTERN.rewrites("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = [(axis, entry) for axis, entry in enumerate(indices) if entry is not None]
    if not given:
        return x.clone()
    axis, entry = given[0]
    if len(given) == 1 and entry.dtype in MASKS:
        return _under_mask(x, axis, entry)
    if len(given) == len(indices) == 2 and (rows := _row_by_row(x, entry, given[1][1])) is not None:
        return rows
    leading = given[-1][0] == len(given) - 1 and all(entry.dtype == torch.int64 for _, entry in given)
    sizes = [*x.shape, *(size for _, entry in given for size in entry.shape)]
    if leading and is_static(*sizes) and all(sizes) and (x.ndim > 1 or not worth_tuning(entry.numel())):
        return decline("torch.onnx is right for leading indices of fixed sizes")
    return read(select(x, indices))


@PATTERN.rewrites("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = broadcast(torch.atleast_1d(x), mask)
    return _under_mask(x, 0, mask)


@PATTERN.rewrites("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return gather(flat(x), 0, index)


@PATTERN.rewrites("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    dim = wrap_dim(dim, x.ndim)
    elements = math.prod(replaced(x.shape, dim, index.numel()))
    if x.ndim == 0 or dim < x.ndim - 1 or not worth_tuning(elements):
        return decline("only a large selection on the last axis has a quicker form")
    return gather(x, dim, flat(index))


def _along_axis(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if worth_tuning(index.numel()) and (rows := select_rows(x, dim, index)) is not None:
        return read(rows)
    return onnx_op("GatherElements", x, expanded_here(index).long(), axis=dim, shape=index.shape)


@PATTERN.rewrites("gather")
def gather_elements(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if known(index.numel() == 0):  # torch lets an empty index have any rank
        return x.new_zeros(index.shape)
    if x.ndim != index.ndim or not x.ndim or not worth_tuning(index.numel()) or not is_expanded(index):
        return decline("only a large, expanded index has a quicker form")
    return _along_axis(x, wrap_dim(dim, x.ndim), index)


@PATTERN.rewrites("take_along_dim")
def take_along_dim(x: Tensor, index: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return gather(flat(x), 0, flat(index))
    check(x.ndim == index.ndim, "take_along_dim() needs as many dimensions in the indices as in the input")
    if x.ndim == 0:
        return x.clone()
    dim = wrap_dim(dim, x.ndim)
    shape = broadcast(*(t.new_empty(replaced(t.shape, dim, 1)) for t in (x, index)))[0].shape
    x, index = (t.expand(replaced(shape, dim, t.shape[dim])) for t in (x, index))
    return _along_axis(x, dim, index)


@PATTERN.rewrites("combinations")
def combinations(x: Tensor, length: int, with_replacement: bool) -> Tensor:
    if x.ndim != 1 or length < 1:
        return decline("it takes a vector, and a length of at least 1")
    if is_static(*x.shape):
        return decline("the length is fixed")
    places = [along(steps(x.shape[0], x), axis, length) for axis in range(length)]
    ordered = places[0] >= 0
    for earlier, later in itertools.pairwise(places):
        ordered = ordered & (earlier <= later if with_replacement else earlier < later)
    return gather(x, 0, ordered.nonzero())
