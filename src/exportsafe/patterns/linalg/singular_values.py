from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe import tracing
from exportsafe.patterns.catalogue import Pattern
from exportsafe.patterns.linalg import householder, jacobi, stacks
from exportsafe.patterns.linalg.linear_solve import as_real

aten = torch.ops.aten
PATTERN = Pattern(
    "singular-values",
    title="svd, svdvals, and the norms and condition numbers made from them",
    cause="ONNX has no singular value decomposition.",
    cure="Rotations in a Loop that stops on convergence. Singular vectors are unique only up to sign, "
    "so theirs may differ from eager's, as they do between torch's own backends.",
)


def checked(a: Tensor) -> Tensor:
    stack = stacks.stacked(a)
    tracing.check((stack == stack).all(), "linalg.svd: the input matrix contained non-finite values")
    return stack


def _by_jacobi(a: Tensor, full: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """For no more rows than columns."""
    values, w, rotation = jacobi.orthogonalize(a, dtype)
    # A QR factorization normalizes the rows, and also fills in those of zero singular values.
    packed, taus = householder.factor(w.mT)
    size, length = a.shape[1:]
    v = householder.multiply(packed, taus, stacks.identity(a, length, length if full else size))
    flips = (stacks.diagonal(packed) < 0).reshape(a.shape[0], size, 1)
    return torch.where(flips, -rotation, rotation).mT, values, v.mT


@PATTERN.rewrites(aten.linalg_svdvals.default)
def svdvals(a: Tensor, *, driver: str | None = None) -> Tensor:
    if a.is_complex():  # the real form has each value twice
        return svdvals(as_real(a))[..., ::2]
    return stacks.like(jacobi.singular_values(checked(a), a.dtype), a)


@PATTERN.rewrites(aten.linalg_svd.default)
def svd(a: Tensor, full: bool, *, driver: str | None = None) -> Any:
    tracing.note("unstable", "svd")
    stack = checked(a)
    count, rows, columns = stack.shape
    least = torch.sym_min(rows, columns)

    def tall(a: Tensor) -> tuple[Tensor, ...]:
        v, values, uh = _by_jacobi(a, full, dtype)
        return uh.mT, values, v.mT

    dtype = a.dtype
    u, values, vh = jacobi.by_shape(stack, lambda x: _by_jacobi(x, full, dtype), tall)
    u, vh = (
        u.reshape(count, rows, rows if full else least),
        vh.reshape(count, columns if full else least, columns),
    )
    return stacks.like(u, a), stacks.like(values.reshape(count, least), a), stacks.like(vh, a)


@PATTERN.rewrites(aten.svd.default)
def legacy_svd(a: Tensor, some: bool, compute_uv: bool) -> Any:
    if compute_uv:
        u, values, vh = svd(a, not some)
        return u, values, vh.mT
    u, v = (a.new_zeros(*a.shape[:-2], size, size) for size in a.shape[-2:])
    return u, svdvals(a), v
