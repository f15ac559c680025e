"""Determinants and inverses of small matrices in closed form, with the batch as the last axis.

They are for float32 entries, whose products float64 holds with digits and range to spare.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from exportsafe.rules import is_static, onnx_op

Minor = tuple[tuple[int, ...], tuple[int, ...]]  # its rows and its columns
_LARGEST = 4


def suits(a: Tensor, dtype: torch.dtype) -> bool:
    return dtype == torch.float32 and is_static(a.shape[1]) and 2 <= a.shape[1] <= _LARGEST


def batch_last(a: Tensor) -> Tensor:
    """[entries, batch]."""
    return a.reshape(a.shape[0], a.shape[1] * a.shape[2]).t()


def _rows(table: Tensor, numbers: Sequence[int]) -> Tensor:
    return onnx_op("Gather", table, list(numbers), shape=[len(numbers), table.shape[1]])


def _without(items: Sequence[int], position: int) -> tuple[int, ...]:
    return (*items[:position], *items[position + 1 :])


def _minors(entries: Tensor, size: int, wanted: Sequence[Minor]) -> Tensor:
    """Expands all the minors at once along their first rows."""
    order = len(wanted[0][0])
    if order == 1:
        return _rows(entries, [rows[0] * size + columns[0] for rows, columns in wanted])
    rests = [[(rows[1:], _without(columns, j)) for rows, columns in wanted] for j in range(order)]
    smaller = sorted({minor for rest in rests for minor in rest})
    known = entries if order == 2 else _minors(entries, size, smaller)
    place = {(r, c): r[0] * size + c[0] if order == 2 else i for i, (r, c) in enumerate(smaller)}
    terms = [
        _rows(entries, [rows[0] * size + columns[j] for rows, columns in wanted])
        * _rows(known, [place[minor] for minor in rest])
        for j, rest in enumerate(rests)
    ]
    return functools.reduce(lambda rest, term: term - rest, reversed(terms))


def determinant(a: Tensor) -> Tensor:
    everything = tuple(range(a.shape[1]))
    return _minors(batch_last(a), a.shape[1], [(everything, everything)]).squeeze(0)


def inverse(a: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses as [entries, batch], and whether all are finite and lost few digits to cancellation."""
    size, entries = a.shape[1], batch_last(a)
    pairs = [(i, j) for i in range(size) for j in range(size)]
    minors = _minors(entries, size, [(_without(range(size), j), _without(range(size), i)) for i, j in pairs])
    signs = torch.tensor([[(-1.0) ** (i + j)] for i, j in pairs], dtype=a.dtype, device=a.device)
    adjugate = minors * signs
    det = (_rows(entries, range(size)) * _rows(adjugate, range(0, size * size, size))).sum(0)
    lengths = (entries * entries).view(size, size, a.shape[0]).sum(1)
    bound = functools.reduce(torch.mul, lengths.unbind(0))  # Hadamard's, on the square of the determinant
    return adjugate * det.reciprocal(), (det * det > bound * 1e-17).all()


def times(entries: Tensor, size: int, b: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The stack of matrices with these entries, times B. MatMul is slow on many tiny matrices."""
    count = entries.shape[1]
    if b is None:
        return entries.to(dtype).t().reshape(count, size, size)
    width = b.shape[2]
    if not is_static(width) or not 0 < width <= _LARGEST:
        return (times(entries, size, None, b.dtype) @ b).to(dtype)
    pairs, other = [(i, k) for i in range(size) for k in range(width)], batch_last(b)
    terms = [
        _rows(entries, [i * size + j for i, _ in pairs]) * _rows(other, [j * width + k for _, k in pairs])
        for j in range(size)
    ]
    return functools.reduce(torch.add, terms).to(dtype).t().reshape(count, size, width)
