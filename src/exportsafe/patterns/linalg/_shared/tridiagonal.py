"""Eigenvectors by the steps of LAPACK's sytrd and steqr, which decide their signs."""

from typing import Any

import torch
from torch import Tensor, where

from exportsafe.patterns.linalg._shared import bands, householder, stacks
from exportsafe.patterns.linalg._shared.bands import (
    each,
    length,
    permuted,
    places,
    row,
    shifted,
    with_row,
    with_sign,
)
from exportsafe.rules import Integer, for_loop, known


def _reduce(a: Tensor) -> tuple[Tensor, Tensor]:
    """The tridiagonal Q'AQ, and Q'."""

    def step(k: Integer, a: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
        v, tau, _ = householder.reflector(stacks.line(a, 2, k), k + 1)
        return householder.reflect(v, tau, householder.reflect(v, tau, a).mT), householder.reflect(
            v, tau, basis
        )

    band, basis = for_loop(torch.sym_max(a.shape[1] - 2, 0), step, (a, stacks.identity(a, *a.shape[1:])))
    return band, basis


def _deflated(d: Tensor, e: Tensor, eps: float) -> Tensor:
    return where(e * e > eps * eps * (d * shifted(d, 1)).abs() + 1e-200, e, 0.0)


def _directions(d: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
    """The order that turns each block's smaller end downwards, and which rows it turns."""
    here = places(d)
    other, split = here.unsqueeze(1), (e == 0).unsqueeze(1)
    first = bands.top(where(split & (other < here), other + 1, 0))
    last = -bands.top(where(split & (other >= here), -other, -bands.LARGEST))
    turned = permuted(d, last).abs() >= permuted(d, first).abs()
    return where(turned, first + last - here, here), turned


def _sweep(d: Tensor, e: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One implicit QR step with Wilkinson's shift."""
    first, last = bands.last_block(e)
    corner, beside = each(d, last), each(e, last - 1)
    gap = (each(d, last - 1) - corner) / (2 * beside)
    g = each(d, first) - corner + beside / (gap + with_sign(length(gap, 1), gap))
    start, count = bands.sweep_range(first, last, first < last)

    def step(index: Integer, *state: Tensor) -> tuple[Tensor, ...]:
        g, sin, cos, p, new_d, radii, basis = state
        i = start + index
        active, off = (first <= i) & (i < last), row(e, i)
        f, b = sin * off, cos * off
        radius = length(g, f)
        radius = where(g < -f.abs(), -radius, radius)
        idle = ~active | (radius == 0)
        cos, sin = where(idle, 1.0, g / radius), where(idle, 0.0, f / radius)
        pivot = row(d, i) - p
        r = (row(d, i + 1) - pivot) * sin + 2 * cos * b
        p = where(active, sin * r, p)
        new_d, radii = with_row(new_d, i, pivot + p), with_row(radii, i, radius)
        basis = bands.rotated(basis, i, cos, sin)
        return where(active, cos * r - b, g), where(active, sin, 1.0), cos, p, new_d, radii, basis

    one = torch.ones_like(g)
    g, _, _, p, new_d, radii, basis = for_loop(count, step, (g, one, one, torch.zeros_like(g), d, e, basis))
    here = places(d)
    inside = (here >= first) & (here < last)
    e = where(inside, where(here == last - 1, g, shifted(radii, 1)), e)
    return where(inside, new_d, where(here == last, d - p, d)), e, basis


def _finish_pairs(d: Tensor, e: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Solves all the blocks of two rows (laev2)."""
    following, pairs = shifted(d, 1), e != 0
    total, gap, twice = d + following, d - following, 2 * e
    root = length(gap, twice)
    larger = (total + with_sign(root, total)) / 2
    smaller = (d * following - e * e) / larger
    lean = gap + with_sign(root, gap)
    radius = with_sign(length(lean, twice), where(lean.abs() > twice.abs(), lean, -twice))
    cos, sin = -twice / radius, lean / radius
    same = (total < 0) == (gap < 0)
    basis = bands.pairs_rotated(basis, pairs, where(same, -sin, cos), where(same, cos, sin))
    return bands.pairs_replaced(d, pairs, larger, smaller), basis


def eigenpairs(a: Tensor, upper: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of symmetric matrices, and their eigenvectors as rows."""
    size, eps, scale = a.shape[1], bands.roundoff(dtype), stacks.scale_of(a, 1, 2)
    band, reduction = _reduce((a.flip(1, 2) if upper else a) / scale)
    if upper:
        band, reduction = band.flip(1, 2), reduction.flip(1, 2)
    d, e = bands.diagonals(band)
    e = _deflated(d, e, eps)
    order, turned = _directions(d, e)

    def turn(d: Tensor, e: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            permuted(d, order),
            where(ends, 0.0, permuted(e, where(turned, order - 1, order))),
            permuted(basis, order),
        )

    def iterate(_: Any, *state: Tensor) -> tuple[Tensor, ...]:
        d, e, basis = _sweep(*state)
        return d, _deflated(d, e, eps), basis

    ends = e == 0
    state: Any = (d, e, bands.identity(d))
    if not known(size <= 2):
        state = turn(*for_loop(30 * size, iterate, turn(*state), lambda d, e, _: bands.has_block(e)))
    d, basis = _finish_pairs(*state)
    values, rising = d.t().sort(dim=1, stable=True)
    return values * scale.squeeze(2), stacks.take_rows(basis.permute(2, 0, 1), rising) @ reduction
