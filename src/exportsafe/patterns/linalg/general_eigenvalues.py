from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import balancing, householder, schur, stacks
from exportsafe.rules import Pattern, check, cond, for_loop, note

PATTERN = Pattern(
    "general-eigenvalues",
    title="eig and eigvals",
    cause="ONNX has no eigendecomposition.",
    cure="Balancing and the shifted QR iteration run in Loops, with LAPACK's steps. torch does not define "
    "the order of the eigenvalues or the sign of a vector, and the graph's may differ, so the export warns.",
)
_SMALLEST_GAP = 1e-100  # between eigenvalues, where the largest entry is 1


def _pair_vector(a: Tensor, b: Tensor, c: Tensor, d: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
    """The vector of a real block with complex eigenvalues, in the phase that lanv2 and trevc give it."""
    total, gap = b + c, a - d
    radius = (total * total + gap * gap).sqrt()
    radius = torch.where(total < 0, -radius, radius)
    # This rotation makes the diagonal equal.
    cos = torch.where(radius == 0, 1.0, ((1 + total / radius) / 2).sqrt())
    sin = torch.where(radius == 0, 0.0, -gap / (2 * radius * cos))
    b, c = (radius + b - c) / 2, (radius - b + c) / 2
    is_wide = b.abs() >= c.abs()
    first, second = torch.where(is_wide, 1.0, -imaginary / c), torch.where(is_wide, imaginary / b, 1.0)
    return torch.complex(cos * first, -sin * second), torch.complex(sin * first, cos * second)


def _triangular(form: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a real Schur form as a column, and the rotations that make it triangular."""
    rows, columns = stacks.grid(form)
    a, b, c, d = schur.pairs(form)
    imaginary = (-b * c - (a - d) * (a - d) / 4).clamp(min=0).sqrt()
    far, near = (torch.where(imaginary > 0, (a - d) / 2, root) for root in schur.roots(a, b, c, d))
    ends, starts = c != 0, (c != 0).roll(-1, 1)

    def by_place(at_start: Tensor, at_end: Tensor, alone: Any) -> Tensor:
        return torch.where(starts, at_start.roll(-1, 1), torch.where(ends, at_end, alone))

    values = torch.complex(by_place(d + far, d + near, d), by_place(imaginary, -imaginary, 0.0))
    upper, lower = _pair_vector(a, b, c, d, imaginary)
    upper, lower = torch.where(imaginary > 0, upper, far), torch.where(imaginary > 0, lower, c)
    length = (stacks.squared(upper) + stacks.squared(lower)).sqrt()
    cos, sines = upper / length, torch.where(ends & (rows == columns + 1), lower / length, 0.0)
    return values, torch.where(rows == columns, by_place(cos, cos.conj(), 1.0), sines - sines.mH)


def _back_substituted(form: Tensor, values: Tensor) -> Tensor:
    """The eigenvectors of triangular matrices (trevc)."""
    (rows, columns), size = stacks.grid(form), form.shape[1]
    above = torch.where(rows < columns, form, 0.0)
    floor = (stacks.size_of(values.mT) * torch.finfo(torch.float64).eps).clamp(min=_SMALLEST_GAP)

    def step(index: Any, x: Tensor) -> tuple[Tensor]:
        k = size - 1 - index
        gap = values.mT - stacks.line(values, 1, k)
        row = stacks.line(above, 1, k) @ x / torch.where(stacks.size_of(gap) < floor, floor, gap)
        return (torch.where((rows == k) & (columns > k), row, x) / stacks.size_of(row).clamp(min=1),)

    return for_loop(size, step, (stacks.identity(form, size, size),))[0]


def _normalized(vectors: Tensor, values: Tensor, is_real: bool) -> Tensor:
    """Columns of length 1 whose largest entry is real, in conjugate pairs for a real matrix."""
    rows = stacks.grid(vectors)[0]
    vectors = vectors / stacks.scale_of(vectors, 1)
    is_top = rows == stacks.squared(vectors).argmax(1, keepdim=True)
    top = torch.where(is_top, vectors, 0.0).sum(1, keepdim=True)
    if is_real:  # the rotation that LAPACK uses keeps the sign of the real part
        top = torch.where(top.real < 0, -top, top)
    turned = vectors * top.conj()
    turned = torch.where(is_top, turned.real, turned)
    if is_real:
        imaginary = values.mT.imag
        turned = torch.where(imaginary < 0, turned.roll(1, 2).conj(), turned)
        turned = torch.where(imaginary == 0, vectors.real, turned)
    return turned / stacks.squared(turned).sum(1, keepdim=True).sqrt()


def _eigenpairs(stack: Tensor, eps: float, with_vectors: bool) -> tuple[Tensor, ...]:
    balanced, scaling = balancing.balance(stack / stacks.scale_of(stack, 1, 2))
    scale = stacks.scale_of(balanced, 1, 2)
    hessenberg, basis = householder.hessenberg(balanced / scale)
    form, basis = schur.decompose(hessenberg, basis, eps)
    if stack.is_complex():
        values = schur.pairs(form)[3]
    else:
        values, rotation = _triangular(form)
        form, basis = rotation.mH @ form.to(rotation.dtype) @ rotation, basis.to(rotation.dtype) @ rotation
    restored = (values * scale * stacks.scale_of(stack, 1, 2)).squeeze(2)
    if not with_vectors:
        return (restored,)
    vectors = scaling.to(basis.dtype) @ basis @ _back_substituted(form, values)
    return restored, _normalized(vectors, values, is_real=not stack.is_complex())


def _decompose(a: Tensor, with_vectors: bool) -> list[Tensor]:
    note("unstable", "eig")
    note(
        "precision",
        "torch does not define the order of the eigenvalues of eig and eigvals, or the sign of an "
        "eigenvector, and the graph's may differ from eager's; sort the eigenvalues if what follows depends "
        "on their order",
    )
    stack = stacks.stacked(a, square=True)
    check(stack.isfinite().all(), "linalg.eig: the input should not contain infs or NaNs")
    shapes = [stack.shape[:2], stack.shape][: 1 + with_vectors]
    results = cond(
        stack.numel() == 0,
        lambda: tuple(stack.new_zeros(shape, dtype=torch.complex128) for shape in shapes),
        lambda: _eigenpairs(stack, torch.finfo(a.dtype).eps, with_vectors),
    )
    return [stacks.like(x.reshape(shape), a) for x, shape in zip(results, shapes, strict=True)]


@PATTERN.rewrites("linalg_eigvals _linalg_eigvals", takes_complex=True)
def eigvals(a: Tensor) -> Tensor:
    return _decompose(a, with_vectors=False)[0]


@PATTERN.rewrites("linalg_eig", takes_complex=True)
def eig(a: Tensor) -> tuple[Tensor, ...]:
    return tuple(_decompose(a, with_vectors=True))
