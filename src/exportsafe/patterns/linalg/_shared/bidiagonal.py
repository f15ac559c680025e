"""Singular vectors by the steps of LAPACK's gebrd and bdsqr, which decide their signs."""

import functools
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
from exportsafe.rules import assume, for_loop, known, onnx_op

Band = tuple[Tensor, Tensor, Tensor, Tensor]  # the two diagonals, and the left and right bases


def _reduce(a: Tensor) -> tuple[Tensor, ...]:
    """The upper bidiagonal Q'AP, the reflectors and tau of Q, and P'."""
    size, columns = a.shape[2], stacks.grid(a)[1]

    def step(k: Any, a: Tensor, packed: Tensor, taus: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        u, tau, _ = householder.reflector(stacks.line(a, 2, k), k)
        a = householder.reflect(u, tau, a)
        packed, taus = where(columns == k, u, packed), where(columns == k, tau.squeeze(2), taus)
        v, tau, _ = householder.reflector(stacks.line(a, 1, k).mT, torch.sym_min(k + 1, size - 1))
        return a - (a @ v) * (tau * v.mT), packed, taus, householder.reflect(v, tau, right)

    return for_loop(size, step, (a, a, a.new_zeros(a.shape[0], size), stacks.identity(a, size, size)))


def _rotation(f: Tensor, g: Tensor, active: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cosine and sine that turn (f, g) into (r, 0), and r (lartg)."""
    radius = with_sign(length(f, g), f)
    turns = active & (radius != 0)
    return where(turns, f / radius, 1.0), where(turns, g / radius, 0.0), radius


def _lower_to_upper(count: Any, d: Tensor, e: Tensor, left: Tensor) -> tuple[Tensor, ...]:
    def step(i: Any, d: Tensor, e: Tensor, left: Tensor) -> tuple[Tensor, ...]:
        off, following = row(e, i), row(d, i + 1)
        cos, sin, radius = _rotation(row(d, i), off, off != 0)
        d = with_row(with_row(d, i, radius), i + 1, cos * following)
        return d, with_row(e, i, sin * following), bands.rotated(left, i, cos, sin)

    return for_loop(count, step, (d, e, left))


def _lower_bounds(d: Tensor, e: Tensor) -> Tensor:
    """Demmel and Kahan's running estimate of the smallest singular value of each block."""
    sizes, beside = d.abs(), e.abs()

    def step(i: Any, bounds: Tensor) -> tuple[Tensor]:
        bound, off = row(bounds, i), row(beside, i)
        return (with_row(bounds, i + 1, row(sizes, i + 1) * where(off == 0, 1.0, bound / (bound + off))),)

    return for_loop(d.shape[0] - 1, step, (sizes,))[0]


def _pair_values(f: Tensor, g: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    """The larger and the smaller singular value of [[f, g], [0, h]]."""
    f, h = f.abs(), h.abs()
    larger = (length(f + h, g) + length(f - h, g)) / 2
    return larger, f * h / larger


def _chase(band: Band, first: Tensor, last: Tensor, sweeps: Tensor, shift: Tensor) -> Band:
    """One implicit QR step down the block. Without a shift, one entry is known to vanish."""
    d, e, left, right = band
    head, plain, beyond = each(d, first), shift == 0, shifted(e, 1)
    start, count = bands.sweep_range(first, last, sweeps)

    def step(index: Any, *state: Tensor) -> tuple[Tensor, ...]:
        f, g, on, off, factor, new_d, radii, left, right = state
        i = start + index
        active, below, outer = sweeps & (first <= i) & (i < last), row(d, i + 1), row(beyond, i)
        cos, sin, radius = _rotation(f, g, active)
        radii, right = with_row(radii, i, radius * factor), bands.rotated(right, i, cos, sin)
        upper, lower = where(plain, 0.0, cos * off - sin * on), cos * below
        cos, sin, radius = _rotation(cos * on + sin * off, sin * below, active)
        factor_out = where(plain, sin, 1.0)
        carry = where(plain, 1.0, sin)
        ahead = (
            cos * upper + carry * lower,
            carry * outer,
            cos * lower - sin * upper,
            cos * outer,
            factor_out,
        )
        kept = [where(active, new, old) for new, old in zip(ahead, state, strict=False)]
        return *kept, with_row(new_d, i, radius), radii, bands.rotated(left, i, cos, sin), right

    f, g = where(plain, head, (head - shift) * (1 + shift / head)), each(e, first)
    state = for_loop(count, step, (f, g, head, g, torch.ones_like(f), d, e, left, right))
    f, _, on, _, factor, new_d, radii, left, right = state
    here = places(d)
    inside = sweeps & (here >= first) & (here < last)
    e = where(inside, where(here == last - 1, f * factor, shifted(radii, 1)), e)
    return where(inside, new_d, where(sweeps & (here == last), on, d)), e, left, right


def _sweep(band: Band, first: Tensor, last: Tensor, eps: float, tolerance: float) -> tuple[Band, Tensor]:
    """Splits the block if it can, and otherwise sweeps it. Also tells which it did."""
    d, e, left, right = band
    here, bounds = places(d), _lower_bounds(d, e)
    inside = (here >= first) & (here <= last)
    small = e.abs() <= tolerance * where(here == last - 1, torch.maximum(bounds, shifted(d, 1).abs()), bounds)
    small = small & inside & (here < last)
    sweeps = (first < last) & ~small.any(0)
    lowest = -bands.top(where(inside, -bounds, -torch.inf))
    highest = bands.top(where(inside, torch.maximum(d.abs(), e.abs()), 0.0))
    shift = _pair_values(each(d, last - 1), each(e, last - 1), each(d, last))[1]
    helps = lowest * (d.shape[0] * tolerance) > highest * max(eps, tolerance / 100)
    shift = where(helps & (shift.abs() >= each(d, first).abs() * eps**0.5), shift, 0.0)
    return _chase((d, where(small, 0.0, e), left, right), first, last, sweeps, shift), sweeps


def _turned(band: Band, first: Tensor, last: Tensor, upward: Tensor) -> Band:
    """Reverses and transposes the blocks that are swept upwards. It undoes itself."""
    d, e, left, right = band
    here = places(d)
    turns = upward & (here >= first) & (here <= last)
    order = where(turns, first + last - here, here)
    e = permuted(e, where(turns & (here < last), order - 1, here))
    left, right = where(upward, right, left), where(upward, left, right)
    return permuted(d, order), e, permuted(left, order), permuted(right, order)


def _iterate(band: Band, eps: float) -> Band:
    d, e = band[:2]
    size, tolerance = d.shape[0], max(10, min(100, eps**-0.125)) * eps
    root = torch.scalar_tensor(size, dtype=d.dtype).sqrt()
    floor = (-bands.top(-_lower_bounds(d, e)) * tolerance / root).clamp(min=1e-100)

    def deflated(band: Band) -> Band:
        return band[0], where(band[1].abs() > floor, band[1], 0.0), band[2], band[3]

    def step(_: Any, swept_from: Tensor, upward: Tensor, *state: Any) -> tuple[Tensor, ...]:
        first, last = bands.last_block(state[1])
        # A block that is no part of the one before chooses its own direction.
        fresh = last < swept_from
        upward = (fresh & (each(state[0], first).abs() < each(state[0], last).abs())) | (~fresh & upward)
        band, swept = _sweep(_turned(state, first, last, upward), first, last, eps, tolerance)
        return where(swept, first, swept_from), upward, *deflated(_turned(band, first, last, upward))

    if known(size <= 2):
        return deflated(band)
    start = (torch.full_like(floor, bands.LARGEST, dtype=torch.int64), floor < 0, *deflated(band))
    return for_loop(6 * size * size, step, start, lambda *state: bands.has_block(state[3]))[2:]


def _finish_pairs(band: Band, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Solves all the blocks of two rows (lasv2)."""
    d, g, left, right = band
    following, pairs = shifted(d, 1), g != 0
    swapped = following.abs() > d.abs()
    f, h = where(swapped, following, d), where(swapped, d, following)
    gap, m = (f.abs() - h.abs()) / f.abs(), g / f
    wide, narrow = length(2 - gap, m), length(gap, m)
    growth = (wide + narrow) / 2
    tangent = (m / (wide + 2 - gap) + m / (narrow + gap)) * (1 + growth) / 2
    cos = 1 / length(tangent, 1)
    sin = tangent * cos
    usual = (cos + sin * m) / growth, h / f * sin / growth, cos, sin
    dominated = f.abs() < g.abs() * eps
    limits: tuple[Any, ...] = (1.0, h / g, f / g, 1.0)
    angles = [where(dominated, x, y) for x, y in zip(limits, usual, strict=True)]
    cos_l, sin_l, cos_r, sin_r = (where(swapped, angles[3 - i], angles[i]) for i in range(4))
    larger = cos_l * (d * cos_r + g * sin_r) + sin_l * following * sin_r
    d = bands.pairs_replaced(d, pairs, larger, d * following / larger)
    return d, bands.pairs_rotated(left, pairs, cos_l, sin_l), bands.pairs_rotated(right, pairs, cos_r, sin_r)


def _times(condition: Any, count: Any) -> Any:
    if isinstance(condition, bool):
        return count if condition else 0
    product = (torch.scalar_tensor(condition, dtype=torch.int64) * count).item()
    assume(product >= 0)
    return product


def decompose(a: Tensor, transposed: Any, full: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of matrices with no more columns than rows. `transposed`: the user's were A'."""
    rows, size = a.shape[1:]
    eps, scale = bands.roundoff(dtype), stacks.scale_of(a, 1, 2)
    is_tall = torch.sym_not(transposed) & (10 * rows > 13 * size)  # MKL then starts with a QR factorization
    first_packed, first_taus = householder.factor(a / scale, _times(is_tall, size))
    flag = functools.partial(torch.scalar_tensor, dtype=torch.bool)
    a = where(flag(is_tall), stacks.triangle(first_packed, upper=True), first_packed)
    band, packed, taus, reduction = _reduce(a)
    d, e = bands.diagonals(stacks.part(band, 1, 0, size))
    d, e, left = _lower_to_upper(_times(transposed, size - 1), d, e, bands.identity(d))
    d, left, right = _finish_pairs(_iterate((d, e, left, bands.identity(d)), eps), eps)
    signs, single = where(d < 0, -1.0, 1.0).unsqueeze(1), flag(size == 1)
    left, right = left * where(single, signs, 1.0), right * where(single, 1.0, signs)
    values, falling = d.t().abs().sort(dim=1, descending=True, stable=True)
    u, v = (
        stacks.take_rows(where(flag(transposed), other, own).permute(2, 0, 1), falling)
        for own, other in ((left, right), (right, left))
    )
    width = rows if full else size
    u = onnx_op("Pad", u.mT, [0, 0, 0, 0, rows - size, width - size], shape=[a.shape[0], rows, width])
    if full:
        u = where(stacks.grid(u)[0] >= size, stacks.identity(u, rows, rows), u)
    u = householder.multiply(first_packed, first_taus, householder.multiply(packed, taus, u))
    return u, values * scale.squeeze(2), (v @ reduction).mT
