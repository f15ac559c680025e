from typing import Any

import torch
from torch import Tensor, where

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.patterns.linalg._shared.elimination import swap
from exportsafe.patterns.linalg._shared.stacks import largest, line, take_rows
from exportsafe.rules import Pattern, for_loop

PATTERN = Pattern(
    "ldl-factor",
    title="ldl_factor and ldl_solve",
    cause="ONNX has no factorization of symmetric indefinite matrices.",
    cure="Bunch and Kaufman's pivoting in a Loop, with the result packed as LAPACK packs it.",
)
_ALPHA = (1 + 17**0.5) / 8


def _pivot(a: Tensor, k: Any) -> tuple[Tensor, Tensor]:
    """The row to swap in, and whether the pivot is a block of two rows. Both are [batch, 1, 1]."""
    rows, columns = stacks.grid(a)
    column = line(a, 2, k).abs()
    own, below = line(column, 1, k), where(rows > k, column, 0.0)
    rival, size = below.argmax(1, keepdim=True), largest(below, 1)
    row = take_rows(a, rival.squeeze(2)).abs()
    reach = largest(where((columns >= k) & (columns != rival), row, 0.0), 2)
    swaps = (own < _ALPHA * size) & (own < _ALPHA * size * (size / reach))
    return where(swaps, rival, k), swaps & (row.gather(2, rival) < _ALPHA * reach)


def _factor(a: Tensor) -> tuple[Tensor, Tensor]:
    """LAPACK's sytf2. Each matrix sits out the step that follows a block of two."""
    size, (rows, columns) = a.shape[1], stacks.grid(a)

    def step(k: Any, a: Tensor, packed: Tensor, pivots: Tensor, rests: Tensor) -> tuple[Tensor, ...]:
        other, double = _pivot(a, k)
        other, double = where(rests, k, other), double & ~rests
        order = swap(columns, (double + k).squeeze(2), other.squeeze(2))
        a = take_rows(take_rows(a, order).mT, order)
        after = torch.sym_min(k + 1, size - 1)
        x, y = line(a, 2, k), line(a, 2, after)
        p, q, r = line(x, 1, k), line(x, 1, after), line(y, 1, after)
        det, below = p * r - q * q, (rows > double + k) & ~rests
        u = where(below & (double | (p != 0)), where(double, (r * x - q * y) / det, x / p), 0.0)
        v = where(below & double, (p * y - q * x) / det, 0.0)
        packed = where((columns == k) & ~rests, where(below, u, x), packed)
        packed = where((columns == k + 1) & double, where(below, v, y), packed)
        pivots = where((columns == k) & ~rests, other + 1, pivots)
        pivots = where((columns >= k) & (columns <= k + 1) & double, -other - 1, pivots)
        return a - u * x.mT - v * y.mT, packed, pivots, double

    pivots, rests = columns.expand(a.shape[0], 1, size), a.new_zeros(a.shape[0], 1, 1, dtype=torch.bool)
    _, packed, pivots, _ = for_loop(size, step, (a, a, pivots, rests))
    return stacks.triangle(packed, upper=False), pivots.squeeze(1)


@PATTERN.rewrites("linalg_ldl_factor_ex")
def ldl_factor_ex(a: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> tuple[Tensor, ...]:
    packed, pivots = _factor(stacks.mirrored(stacks.stacked(a, square=True), upper=False))
    info = stacks.first_failure((stacks.diagonal(packed) == 0) & (pivots > 0))
    if check_errors:
        stacks.check_info(info, "linalg.ldl_factor: the matrix is singular")
    return stacks.like(packed, a), stacks.like(pivots.int(), a), stacks.like(info, a)


@PATTERN.rewrites("linalg_ldl_factor")
def ldl_factor(a: Tensor, *, hermitian: bool = False) -> Any:
    return ldl_factor_ex(a, check_errors=True)[:2]


@PATTERN.rewrites("linalg_ldl_solve")
def ldl_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    batch = stacks.common_batch(factors, b)
    packed = stacks.stacked(factors, batch, square=True)
    size, (rows, columns) = packed.shape[1], stacks.grid(packed)
    pivots = pivots.long().expand(*batch, size).reshape(packed.shape[:2])
    paired = pivots < 0
    opens = paired & (paired.cumsum(1) % 2 == 1)  # the first row of each block of two
    moved = columns + opens
    other = where(paired & ~opens, columns, pivots.abs() - 1)
    lower = where(rows > moved.unsqueeze(1), packed, 0.0)

    def swapped(x: Tensor, k: Any) -> Tensor:
        return take_rows(x, swap(columns, line(moved, 1, k), line(other, 1, k)))

    def forward(k: Any, x: Tensor) -> tuple[Tensor]:
        x = swapped(x, k)
        return (x - line(lower, 2, k) * line(x, 1, k),)

    def backward(index: Any, x: Tensor) -> tuple[Tensor]:
        k = size - 1 - index
        return (swapped(where(rows == k, x - line(lower, 2, k).mT @ x, x), k),)

    (x,) = for_loop(size, forward, (stacks.right_hand_side(b, batch, packed),))
    partner = where(opens, moved, columns - paired.long())
    own = stacks.diagonal(packed).reshape(pivots.shape)
    corner = torch.maximum(partner, columns) * size + torch.minimum(partner, columns)
    off = where(paired, packed.flatten(1).gather(1, corner), 0.0).unsqueeze(2)
    far = where(paired, own.gather(1, partner), 1.0).unsqueeze(2)
    x = (far * x - off * take_rows(x, partner)) / (own.unsqueeze(2) * far - off * off)
    return stacks.unstacked(for_loop(size, backward, (x,))[0], batch, b.dtype)
