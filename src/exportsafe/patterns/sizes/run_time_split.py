import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.sizes._shared.tracer import needs_fixed_length
from exportsafe.rules import (
    Pattern,
    assume,
    build_tensor,
    check,
    computed_list,
    decline,
    has_run_time_length,
    is_static,
    known,
    wrap_dim,
)

aten = torch.ops.aten
Pieces = tuple[Tensor, ...]
PATTERN = Pattern(
    "run-time-split",
    title="split, chunk and tensor_split with run-time amounts",
    cause="The number of pieces is fixed at the example's, and with it the range of sizes that work.",
    cure="The number of pieces is computed when the graph runs, and each piece is a slice.",
)


def _pieces_of_size(x: Tensor, dim: int, size: Any, count: Any) -> Pieces:
    def piece(i: Any) -> Tensor:
        return aten.slice(x, dim, i * size, (i + 1) * size)

    return tuple(computed_list(count, piece))


def _between(x: Tensor, dim: int, bounds: Tensor, ascending: bool) -> Pieces:
    """The slices from each bound to the next."""

    def piece(i: Any) -> Tensor:
        start, stop = bounds[i].item(), bounds[i + 1].item()
        if ascending:
            assume((start >= 0) & (stop >= start) & (stop <= x.shape[dim]))
        return aten.slice(x, dim, start, stop)

    return tuple(computed_list(bounds.shape[0] - 1, piece))


@PATTERN.intercepts(torch.split_with_sizes, Tensor.split_with_sizes)
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0) -> Any:
    if not has_run_time_length(split_sizes):
        return decline("the number of pieces is fixed")
    dim, sizes = wrap_dim(dim, input.ndim), build_tensor(split_sizes, torch.int64).to(input.device)
    bounds = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    fits = (bounds[-1] == input.shape[dim]) & (sizes >= 0).all()
    check(fits, "the sizes of a split must be non-negative and add up to the dimension")
    return _between(input, dim, bounds, ascending=True)


@PATTERN.intercepts(Tensor.split, torch.unsafe_split, Tensor.unsafe_split)
def split_method(input: Tensor, split_size: Any, dim: int = 0) -> Any:
    if isinstance(split_size, (list, tuple)):
        return split_with_sizes(input, split_size, dim)
    dim, size = wrap_dim(dim, input.ndim), as_number(split_size)
    if input.ndim == 0 or is_static(size, input.shape[dim]):
        return decline("the sizes are fixed")
    length = input.shape[dim]
    check(size >= torch.sym_min(length, 1), "the size of a split must be positive")
    count = torch.sym_max(length - 1, 0) // torch.sym_max(size, 1) + 1
    return _pieces_of_size(input, dim, size, count)


@PATTERN.intercepts(torch.split)
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> Any:
    return split_method(tensor, split_size_or_sections, dim)


@PATTERN.intercepts(torch.chunk, Tensor.chunk, torch.unsafe_chunk, Tensor.unsafe_chunk)
def chunk(input: Tensor, chunks: Any, dim: int = 0) -> Any:
    dim, chunks = wrap_dim(dim, input.ndim), as_number(chunks)
    if input.ndim == 0 or is_static(chunks, input.shape[dim]):
        return decline("the sizes are fixed")
    length = input.shape[dim]
    check(chunks > 0, "the number of chunks must be positive")
    if is_static(chunks) and known(length // chunks * chunks == length):
        return tuple(aten.split_with_sizes(input, [length // chunks] * chunks, dim))
    size = (length + chunks - 1) // chunks
    if known(length > (chunks - 1) * (chunks - 1)):
        return _pieces_of_size(input, dim, size, chunks)
    # A short dimension gives fewer chunks than were asked for, but an empty one gives them all.
    count = torch.sym_max(length - 1, 0) // torch.sym_max(size, 1) + 1
    count = torch.sym_max(count, chunks * (1 - torch.sym_min(length, 1)))
    if is_static(chunks) and needs_fixed_length("chunk"):
        check(count == chunks, f"this graph needs chunk() to give all {chunks} pieces")
        return _pieces_of_size(input, dim, size, chunks)
    return _pieces_of_size(input, dim, size, count)


def _sections(x: Tensor, sections: Any, dim: int) -> Pieces:
    check(sections > 0, "the number of sections must be positive")
    size, longer = x.shape[dim] // sections, x.shape[dim] % sections

    def start(i: Any) -> Any:
        return i * size + torch.sym_min(i, longer)

    return tuple(computed_list(sections, lambda i: aten.slice(x, dim, start(i), start(i + 1))))


@PATTERN.rewrites("tensor_split.sections")
def even_split(x: Tensor, sections: Any, dim: int) -> Any:
    if not is_static(sections):
        return decline("the operator itself cannot give a run-time number of sections")
    if x.ndim == 0 or is_static(x.shape[dim]):
        return decline("the size is fixed")
    return list(_sections(x, sections, dim))


def _at_indices(x: Tensor, indices: Sequence[Any], dim: int) -> Pieces:
    bounds = [None, *map(as_number, indices), None]
    return tuple(aten.slice(x, dim, start, stop) for start, stop in itertools.pairwise(bounds))


@PATTERN.intercepts(torch.tensor_split, Tensor.tensor_split)
def tensor_split(input: Tensor, where: Any = None, dim: int = 0, **named: Any) -> Any:
    if input.ndim == 0 or len(named) != (where is None):
        return decline("torch rejects these arguments")
    dim, where = wrap_dim(dim, input.ndim), next(iter(named.values()), where)
    if isinstance(where, (list, tuple)) and has_run_time_length(where):
        where = build_tensor(where, torch.int64)
    if isinstance(where, (list, tuple)):
        fixed = is_static(input.shape[dim]) and all(isinstance(index, int) for index in where)
        return decline("the places are fixed") if fixed else _at_indices(input, where, dim)
    if isinstance(where, Tensor) and where.ndim:
        bounds = torch.cat([where.new_zeros(1), where, where.new_full((1,), input.shape[dim])])
        return _between(input, dim, bounds, ascending=False)
    if isinstance(where, int):
        return decline("the number of sections is fixed")
    return _sections(input, as_number(where), dim)
