"""Gaussian elimination with partial pivoting, and substitution. Each is one Loop over the columns."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared.stacks import (
    diagonal,
    first_failure,
    grid,
    line,
    part,
    size_of,
    take_rows,
)
from exportsafe.rules import for_loop, onnx_op


def swap(rows: Tensor, k: Any, pivot: Tensor) -> Tensor:
    return torch.where(rows == k, pivot, torch.where(rows == pivot, k, rows))


def eliminate(a: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """LAPACK's getrf on the first `count` columns: L and U in one matrix, and the pivots from 0."""
    rows, columns = grid(a)
    numbers, steps = rows.squeeze(1), torch.arange(count, device=a.device)

    def step(k: Any, a: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
        sizes = torch.where(numbers >= k, size_of(line(a, 2, k).squeeze(2)), -1.0)
        best = onnx_op("ArgMax", sizes, dtype=torch.int64, shape=[a.shape[0], 1], axis=1)
        best = best.clamp(min=k)  # among NaNs, ArgMax may choose any row
        a = take_rows(a, swap(numbers, k, best))
        row, column, below = line(a, 1, k), line(a, 2, k), rows > k
        pivot = line(row, 2, k)
        column = torch.where(below & (pivot != 0), column / pivot, column)
        a = a - torch.where(below, column, 0.0) * torch.where(columns > k, row, 0.0)
        return torch.where(columns == k, column, a), torch.where(steps == k, best, pivots)

    factors, pivots = for_loop(count, step, (a, steps.expand(a.shape[0], count)))
    return factors, pivots


def zero_pivot(factors: Tensor) -> Tensor:
    return first_failure(diagonal(factors) == 0)


def row_order(pivots: Tensor, size: Any) -> Tensor:
    """The order in which a run of swaps leaves the rows."""
    rows = torch.arange(size, device=pivots.device)

    def step(k: Any, order: Tensor) -> tuple[Tensor]:
        return (onnx_op("GatherElements", order, swap(rows, k, line(pivots, 1, k)), axis=1),)

    return for_loop(pivots.shape[1], step, (rows.expand(pivots.shape[0], size),))[0]


def substitute(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves AX = B, reading one triangle of A."""
    size, rows = a.shape[1], grid(a)[0]

    def step(index: Any, x: Tensor) -> tuple[Tensor]:
        k = size - 1 - index if upper else index
        column, solved = line(a, 2, k), line(x, 1, k)
        if not unit:
            solved = solved / line(column, 1, k)
            x = torch.where(rows == k, solved, x)
        return (torch.where(rows < k if upper else rows > k, x - column * solved, x),)

    return for_loop(size, step, (b,))[0]


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """X of AX = B, and LAPACK's `info`."""
    size = a.shape[1]
    reduced, _ = eliminate(torch.cat([a, b], 2), size)
    factors = part(reduced, 2, 0, size)
    return substitute(factors, part(reduced, 2, size, b.shape[2]), upper=True), zero_pivot(factors)
