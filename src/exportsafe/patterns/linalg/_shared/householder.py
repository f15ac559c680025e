"""Householder reflections I - tau v v', with LAPACK's signs."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared.stacks import grid, identity, line, scale_of, squared
from exportsafe.rules import for_loop, known


def reflector(column: Tensor, k: Any) -> tuple[Tensor, Tensor, Tensor]:
    """v, tau and the value left at row k by the reflection that clears the rows below it (larfg)."""
    rows = grid(column)[0]
    scale = scale_of(torch.where(rows >= k, column, 0.0), 1)
    head, tail = line(column, 1, k) / scale, torch.where(rows > k, column / scale, 0.0)
    rest = squared(tail).sum(1, keepdim=True)
    length, idle = (squared(head) + rest).sqrt(), rest == 0
    if head.is_complex():  # what is left must be real
        idle = idle & (head.imag == 0)
    beta = torch.where(idle, head.real, torch.where(head.real < 0, length, -length))
    v = torch.where(rows == k, 1.0, tail / torch.where(idle, 1.0, head - beta))
    return v, torch.where(idle, 0.0, (beta - head) / beta), beta * scale


def reflect(v: Tensor, tau: Tensor, x: Tensor) -> Tensor:
    return x - v * (tau * (v.mH @ x))


def reflect_rows(v: Tensor, tau: Tensor, x: Tensor) -> Tensor:
    """x times the reflection."""
    return x - (x @ v * tau) * v.mH


def transform(v: Tensor, tau: Tensor, a: Tensor) -> Tensor:
    """The similar matrix H' A H."""
    return reflect_rows(v, tau, reflect(v, tau.conj(), a))


def hessenberg(a: Tensor) -> tuple[Tensor, Tensor]:
    """H and a unitary Q with A = Q H Q' (gehrd). H is real on its subdiagonal, and 0 below it."""
    rows, columns = grid(a)

    def step(k: Any, a: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        v, tau, _ = reflector(line(a, 2, k), k + 1)
        return transform(v, tau, a), reflect_rows(v, tau, q)

    h, q = for_loop(torch.sym_max(a.shape[1] - 1, 0), step, (a, identity(a, *a.shape[1:])))
    return torch.where(rows <= columns + 1, h, 0.0), q


def factor(a: Tensor, count: Any = None) -> tuple[Tensor, Tensor]:
    """R with the reflectors below it, and their tau (geqrf), for all columns or the first `count`."""
    count = torch.sym_min(*a.shape[1:]) if count is None else count
    if known(count == 0):
        return a, a.new_zeros(a.shape[0], 0)
    (rows, columns), steps = grid(a), torch.arange(count, device=a.device)

    def step(k: Any, a: Tensor, taus: Tensor) -> tuple[Tensor, Tensor]:
        column = line(a, 2, k)
        v, tau, beta = reflector(column, k)
        column = torch.where(rows > k, v, torch.where(rows == k, beta, column))
        a = a - v * torch.where(columns > k, tau.conj() * (v.mH @ a), 0.0)
        return torch.where(columns == k, column, a), torch.where(steps == k, tau.squeeze(2), taus)

    packed, taus = for_loop(count, step, (a, a.new_zeros(a.shape[0], count)))
    return packed, taus


def multiply(packed: Tensor, taus: Tensor, x: Tensor, transpose: bool = False) -> Tensor:
    """Q or its conjugate transpose times x (ormqr)."""
    count, rows = taus.shape[1], grid(packed)[0]
    taus = taus.conj() if transpose else taus

    def step(index: Any, x: Tensor) -> tuple[Tensor]:
        k = index if transpose else count - 1 - index
        v = torch.where(rows > k, line(packed, 2, k), (rows == k).double())
        return (reflect(v, line(taus, 1, k).unsqueeze(2), x),)

    return x if known(count == 0) else for_loop(count, step, (x,))[0]
