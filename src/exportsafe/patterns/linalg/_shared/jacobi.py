"""One-sided Jacobi: rotates pairs of rows until all rows are orthogonal. Each step treats n / 2 pairs."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.patterns.linalg._shared.stacks import part
from exportsafe.rules import for_loop, onnx_op

_MOST_SWEEPS = 60
_NEGLIGIBLE = 1e-40  # a row's squared length, where the largest entry is 1


def _next_round(half: Any, device: torch.device) -> Tensor:
    """A round-robin tournament in which seat i meets seat half + i. Seat 0 stays, the others circle."""
    seats = torch.arange(2 * half, device=device)
    source = torch.where(seats < half, seats - 1, seats + 1)
    source = torch.where(seats == 2 * half - 1, half - 1, source)
    source = torch.where(seats == 1, half, source)
    return torch.where(seats == 0, 0, source)


def orthogonalize(a: Tensor, dtype: torch.dtype, tracks: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The falling singular values S, and W and R with W = R A, R orthogonal and |W[i]| = S[i].

    A has no more rows than columns. `dtype` sets the accuracy. Unless it `tracks`, R has no columns.
    """
    count, size, length = a.shape
    half, scale = (size + 1) // 2, stacks.scale_of(a, 1, 2)
    tracked = size if tracks else 0
    x = torch.cat([a / scale, stacks.identity(a, size, tracked)], 2)
    width = x.shape[2]
    x = onnx_op("Pad", x, [0, 0, 0, 0, 2 * half - size, 0], shape=[count, 2 * half, width])
    source, rounds = _next_round(half, a.device), 2 * half - 1
    tolerance = 1e-13 if dtype == torch.float32 else 2e-15

    def dot(p: Tensor, q: Tensor) -> Tensor:
        return (p * q).sum(2, keepdim=True)

    def step(_: Any, x: Tensor, seats: Tensor, calm: Tensor) -> tuple[Tensor, ...]:
        top, bottom = part(x, 1, 0, half), part(x, 1, half, half)
        p, q = (part(rows, 2, 0, length) if tracks else rows for rows in (top, bottom))
        pp, qq, pq = dot(p, p), dot(q, q), dot(p, q)
        turns = (pq * pq > pp * qq * tolerance**2) & (torch.minimum(pp, qq) > _NEGLIGIBLE)
        cotangent = (qq - pp) / (pq + pq)
        root = (cotangent * cotangent + 1).sqrt()
        tangent = torch.where(turns, 1 / (cotangent + torch.where(cotangent < 0, -root, root)), 0.0)
        cos = (tangent * tangent + 1).rsqrt()
        sin = cos * tangent
        x = torch.cat([cos * top - sin * bottom, sin * top + cos * bottom], 1)
        moved = onnx_op("Gather", x, source, shape=[count, 2 * half, width], axis=1)
        return moved, onnx_op("Gather", seats, source), torch.where(turns.any(), 0, calm + 1)

    start = (x, torch.arange(2 * half, device=a.device), torch.tensor(0))
    x, seats, _ = for_loop(_MOST_SWEEPS * rounds, step, start, lambda x, seats, calm: calm < rounds)
    x = onnx_op("Gather", x, part(seats.argsort(), 0, 0, size), shape=[count, size, width], axis=1)
    w = part(x, 2, 0, length)
    values, order = dot(w, w).squeeze(2).sqrt().sort(dim=1, descending=True)
    x = stacks.take_rows(x, order)
    return values * scale.squeeze(2), part(x, 2, 0, length) * scale, part(x, 2, length, tracked)


def singular_values(a: Tensor, dtype: torch.dtype) -> Tensor:
    return orthogonalize(stacks.upright(a).mT, dtype, tracks=False)[0]


def eigenpairs(a: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of symmetric matrices, and their eigenvectors as rows."""
    # With all eigenvalues shifted below zero, the singular vectors are the eigenvectors, in order.
    shift = 2 * stacks.largest(a.abs().sum(2, keepdim=True), 1)
    vectors = orthogonalize(a - shift * stacks.identity(a, *a.shape[1:]), dtype)[2]
    values, order = ((vectors @ a) * vectors).sum(2).sort(dim=1)
    return values, stacks.take_rows(vectors, order)
