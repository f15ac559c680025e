"""LAPACK's gebal: a similar matrix whose eigenvalues are found more exactly."""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.patterns.linalg._shared.elimination import swap
from exportsafe.rules import for_loop

_MOST_SWEEPS = 200
_WORTHWHILE = 0.95  # of the norms of a row and its column, which a scaling must get below


def _permuted(a: Tensor, order: Tensor) -> Tensor:
    return stacks.take_rows(stacks.take_rows(a, order).mT, order).mT


def _isolate(is_set: Tensor) -> tuple[Tensor, Tensor]:
    """An order that puts the eigenvalues that need no arithmetic at the ends, and which places remain."""
    count, size, _ = is_set.shape
    places = torch.arange(size, device=is_set.device)
    links = (is_set & (places != places.unsqueeze(1))).float()

    def step(_: Any, order: Tensor, low: Tensor, high: Tensor, moved: Tensor) -> tuple[Tensor, ...]:
        is_open = (places >= low) & (places <= high)
        inner = _permuted(links, order) * (is_open.unsqueeze(1) & is_open.unsqueeze(2))
        row = torch.where(is_open & (inner.sum(2) == 0), places, -1).amax(1, keepdim=True)
        column = torch.where(is_open & (inner.sum(1) == 0), places, size).amin(1, keepdim=True)
        sinks, rises = row >= 0, (row < 0) & (column < size)
        exchange = torch.where(
            sinks, swap(places, high, row), torch.where(rises, swap(places, low, column), places)
        )
        return order.gather(1, exchange), low + rises, high - sinks.long(), (sinks | rises).any()

    first = places.new_zeros(count, 1)
    start = places.expand(count, size), first, first + size - 1, torch.tensor(True)
    order, low, high, _ = for_loop(size, step, start, lambda *state: state[-1])
    return order, (places >= low) & (places <= high)


def _scales(squares: Tensor) -> Tensor:
    """Powers of two, as a column, that bring the norm of each row near that of its column."""
    count, size, _ = squares.shape
    rows = stacks.grid(squares)[0]

    def step(index: Any, scales: Tensor, calm: Tensor) -> tuple[Tensor, Tensor]:
        k = index % torch.sym_max(size, 1)
        ratios = (scales / stacks.line(scales, 1, k)).square()
        column = (stacks.line(squares, 2, k) / ratios).sum(1, keepdim=True).sqrt()
        row = (stacks.line(squares, 1, k) @ ratios).sqrt()
        factor = (((row / column).log() / math.log(2) - 1) / 2).ceil().exp2()
        helps = column * factor + row / factor < _WORTHWHILE * (column + row)  # NaN if either is 0
        return torch.where(helps & (rows == k), scales * factor, scales), torch.where(
            helps.any(), 0, calm + 1
        )

    start = squares.new_ones(count, size, 1), torch.tensor(0)
    return for_loop(_MOST_SWEEPS * size, step, start, lambda scales, calm: calm < size)[0]


def balance(a: Tensor) -> tuple[Tensor, Tensor]:
    """B and a real S with A = S B / S."""
    order, is_open = _isolate(a != 0)
    permuted = _permuted(a, order)
    scales = _scales(stacks.squared(permuted) * (is_open.unsqueeze(1) & is_open.unsqueeze(2)))
    return permuted * (scales.mT / scales), (stacks.grid(a)[0] == order.unsqueeze(1)) * scales.mT
