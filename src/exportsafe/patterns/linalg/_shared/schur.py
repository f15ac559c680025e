"""The QR iteration on Hessenberg matrices, with the shifts and the test of convergence of LAPACK's lahqr."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import householder, stacks
from exportsafe.patterns.linalg._shared.stacks import size_of
from exportsafe.rules import check, for_loop

_SWEEPS_PER_ROW = 60
_PATIENCE = 10  # sweeps without progress, after which another shift is tried
_NEGLIGIBLE = 1e-100  # where the largest entry is 1


def pairs(h: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each row, a, b, c and d of the block [[a, b], [c, d]] that ends there, as columns."""
    rows, columns = stacks.grid(h)
    a, b, c, d = (
        torch.where(rows - offset == columns, x, 0.0).sum(2, keepdim=True)
        for x, offset in ((h.roll(1, 1), 1), (h.mT, 1), (h, 1), (h, 0))
    )
    return a, b, c, d


def roots(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """A block's eigenvalues less d, the larger first. They are NaN if a real block has complex ones."""
    half = (a - d) / 2
    root = (half * half + b * c).sqrt()
    far = half + torch.where((half * root.conj()).real < 0, -root, root)
    return far, torch.where(far == 0, 0.0, -b * c / far)


def _deflated(h: Tensor, sweeps: Tensor, eps: float) -> Tensor:
    """With 0 for what is negligible below the diagonal."""
    rows, columns = stacks.grid(h)
    a, b, c, d = pairs(h)
    lower, gap = size_of(c), size_of(a - d)
    is_small = (lower <= eps * (size_of(a) + size_of(d))) & (lower * size_of(b) <= eps * size_of(d) * gap)
    # That test is relative, and may never be met beside zeros or equal eigenvalues.
    is_small = is_small | (
        lower <= torch.where(sweeps > 2 * _PATIENCE, h.real.new_full((), eps), _NEGLIGIBLE)
    )
    return torch.where(rows <= columns + ~is_small, h, 0.0)


def _last(condition: Tensor) -> Tensor:
    """The last row at which it holds, or 0."""
    rows = stacks.grid(condition)[0]
    return torch.where(condition, rows, 0).amax(1, keepdim=True)


def _open_block(h: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last row of the last block that is not yet solved; 0 and 0 if there is none."""
    is_joined = pairs(h)[2] != 0
    high = _last(is_joined if h.is_complex() else is_joined & is_joined.roll(1, 1))
    return _last(~is_joined & (stacks.grid(h)[0] <= high)), high


def _shifted_column(h: Tensor, low: Tensor, high: Tensor, sweeps: Tensor) -> Tensor:
    """The block's first column after the shift; a real matrix takes a conjugate pair of shifts at once."""
    rows, entries = stacks.grid(h)[0], pairs(h)
    a, b, c, d = (torch.where(rows == high, x, 0.0).sum(1, keepdim=True) for x in entries)
    is_stuck = sweeps % _PATIENCE == 0
    nudge = torch.where((rows == high) | (rows == high - 1), size_of(entries[2]), 0.0).sum(1, keepdim=True)
    shift, first = d + roots(a, b, c, d)[1], (rows == low).to(h.dtype)
    if h.is_complex():
        return h @ first - torch.where(is_stuck, d + 0.75 * nudge, shift) * first
    imaginary_squared = (-b * c - (a - d) * (a - d) / 4).clamp(min=0)
    shift = torch.where(is_stuck, d + 0.75 * nudge, torch.where(imaginary_squared > 0, (a + d) / 2, shift))
    once = torch.where(rows >= low, h @ first, 0.0) - shift * first
    return h @ once - shift * once + torch.where(is_stuck, 0.4375 * nudge * nudge, imaginary_squared) * first


def _sweep(h: Tensor, basis: Tensor, low: Tensor, high: Tensor, start: Tensor) -> tuple[Any, ...]:
    """Reflects `start` onto the block's first row, and chases the bulge that this makes out at its last."""
    rows = stacks.grid(h)[0]
    first = torch.where(high > 0, low, h.shape[1] - 1).min()

    def step(index: Any, h: Tensor, basis: Tensor, column: Tensor) -> tuple[Tensor, ...]:
        k = (first + index).item()
        is_inside = (low <= k) & (high > k) & (rows <= high.clamp(max=k + 2))
        v, tau, _ = householder.reflector(
            torch.where(is_inside, torch.where(low == k, start, column), 0.0), k
        )
        h = householder.transform(v, tau, h)
        return h, householder.reflect_rows(v, tau, basis), stacks.line(h, 2, k)

    return for_loop((high.max() - first).item(), step, (h, basis, start))[:2]


def decompose(h: Tensor, basis: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The Schur form, and `basis` times its vectors. A real form keeps blocks of two rows."""

    def step(_: Any, h: Tensor, basis: Tensor, low: Tensor, high: Tensor, sweeps: Tensor) -> tuple[Any, ...]:
        h, basis = _sweep(h, basis, low, high, _shifted_column(h, low, high, sweeps))
        h = _deflated(h, sweeps, eps)
        low, next_high = _open_block(h)
        return h, basis, low, next_high, torch.where(next_high == high, sweeps + 1, 1)

    sweeps = torch.ones(h.shape[0], 1, 1, dtype=torch.int64, device=h.device)
    h = _deflated(h, sweeps, eps)
    start = h, basis, *_open_block(h), sweeps
    h, basis, _, high, _ = for_loop(
        _SWEEPS_PER_ROW * h.shape[1], step, start, lambda h, basis, low, high, sweeps: (high > 0).any()
    )
    check((high == 0).all(), "linalg.eig: the algorithm failed to converge")
    return h, basis
