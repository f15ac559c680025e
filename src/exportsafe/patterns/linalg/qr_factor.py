from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import householder, stacks
from exportsafe.rules import Pattern, check

PATTERN = Pattern(
    "qr-factor",
    title="qr, geqrf, householder_product and ormqr",
    cause="ONNX has no QR factorization.",
    cure="Householder reflections in a Loop, with the signs that LAPACK chooses.",
)


@PATTERN.rewrites("geqrf", takes_complex=True)
def geqrf(a: Tensor) -> Any:
    return tuple(stacks.like(x, a) for x in householder.factor(stacks.stacked(a)))


@PATTERN.rewrites("linalg_qr", takes_complex=True)
def qr(a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    check(mode in ("reduced", "complete", "r"), f"qr received unrecognized mode {mode!r}")
    packed, taus = householder.factor(stacks.stacked(a))
    rows = packed.shape[1]
    kept = rows if mode == "complete" else taus.shape[1]
    r = stacks.like(stacks.triangle(stacks.part(packed, 1, 0, kept), upper=True), a)
    if mode == "r":
        return a.new_zeros(0), r
    return stacks.like(householder.multiply(packed, taus, stacks.identity(packed, rows, kept)), a), r


def _reflectors(a: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    packed, count = stacks.stacked(a), tau.shape[-1]
    check(count <= torch.sym_min(*a.shape[-2:]), "there are more values of tau than reflectors")
    return packed, stacks.widest(tau).reshape(packed.shape[0], count)


@PATTERN.rewrites("linalg_householder_product", takes_complex=True)
def householder_product(a: Tensor, tau: Tensor) -> Tensor:
    check(a.shape[-2] >= a.shape[-1], "householder_product: the input has more columns than rows")
    packed, taus = _reflectors(a, tau)
    return stacks.like(householder.multiply(packed, taus, stacks.identity(packed, *a.shape[-2:])), a)


@PATTERN.rewrites("ormqr", takes_complex=True)
def ormqr(a: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool) -> Tensor:
    packed, taus = _reflectors(a, tau)
    x = stacks.right_hand_side(other, a.shape[:-2], packed, left)
    x = householder.multiply(packed, taus, x if left else x.conj(), transpose == left)
    return stacks.like(x if left else x.mH, a)
