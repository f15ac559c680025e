from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.patterns.linalg.least_squares import default_rtol, solve_least_squares
from exportsafe.patterns.signal._shared.planes import join, split
from exportsafe.rules import Pattern, Tier

aten = torch.ops.aten
PATTERN = Pattern(
    "complex-linear-algebra",
    title="inv, solve, cholesky, pinv, lstsq, eigvalsh, svdvals and matrix_exp of complex matrices",
    cause="They have no lowering.",
    cure="Each entry a + bi becomes the block [[a, -b], [b, a]], and the real matrix is used.",
)


def _columns(z: Tensor) -> Tensor:
    """The first column of each block."""
    return torch.stack(split(z), -2).reshape(*z.shape[:-2], 2 * z.shape[-2], z.shape[-1])


def _blocks(z: Tensor) -> Tensor:
    real, imag = split(z)
    blocks = torch.stack([torch.stack([real, -imag], -1), torch.stack([imag, real], -1)], -3)
    return blocks.reshape(*z.shape[:-2], 2 * z.shape[-2], 2 * z.shape[-1])


def _from_columns(x: Tensor) -> Tensor:
    return join(*x.reshape(*x.shape[:-2], x.shape[-2] // 2, 2, x.shape[-1]).unbind(-2))


def _from_blocks(x: Tensor) -> Tensor:
    return _from_columns(x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2)[..., 0])


@PATTERN.rewrites("linalg_inv inverse", priority=Tier.COMPLEX)
def inverse(a: Tensor) -> Tensor:
    return _from_blocks(torch.linalg.inv(_blocks(a)))


@PATTERN.rewrites("linalg_matrix_exp", priority=Tier.COMPLEX)
def exponential(a: Tensor) -> Tensor:
    return _from_blocks(torch.linalg.matrix_exp(_blocks(a)))


@PATTERN.rewrites("linalg_solve", priority=Tier.COMPLEX)
def solve(a: Tensor, b: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return solve(a.mT, b.mT).mT
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and tuple(b.shape) == tuple(a.shape[:-1]))
    a, columns = _blocks(a), _columns(b[..., None] if is_vector else b)
    columns = columns[(None,) * (a.ndim - columns.ndim)]  # of equal rank, it cannot pass for vectors
    result = _from_columns(torch.linalg.solve(a, columns))
    return result[..., 0] if is_vector else result


@PATTERN.rewrites("linalg_cholesky", priority=Tier.COMPLEX)
def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    lower = _from_blocks(torch.linalg.cholesky(_blocks(a.mH if upper else a)))
    return lower.mH if upper else lower


@PATTERN.rewrites("linalg_eigvalsh", priority=Tier.COMPLEX)
def eigenvalues(a: Tensor, triangle: str) -> Tensor:
    """The real matrix has each of them twice, as it has the singular values."""
    real, imag = split(a.mH if triangle.upper() == "U" else a)
    return torch.linalg.eigvalsh(_blocks(join(real, imag.tril(-1))))[..., ::2]


@PATTERN.rewrites("linalg_svdvals", priority=Tier.COMPLEX)
def singular_values(a: Tensor, *, driver: str | None = None) -> Tensor:
    return torch.linalg.svdvals(_blocks(a))[..., ::2]


def _tolerances(a: Tensor, atol: Any, rtol: Any) -> dict[str, Any]:
    """The default depends on the size, which the blocks double."""
    if rtol is None:
        rtol = default_rtol(a) if atol is None else torch.where(atol > 0, 0, default_rtol(a))
    return {"atol": atol, "rtol": rtol}


@PATTERN.rewrites("linalg_pinv.atol_rtol_tensor", priority=Tier.COMPLEX)
def pseudo_inverse(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    tolerances = _tolerances(a, atol, rtol)
    return _from_blocks(aten.linalg_pinv.atol_rtol_tensor(_blocks(a), hermitian=hermitian, **tolerances))


@PATTERN.rewrites(
    "linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float", priority=Tier.COMPLEX
)
def rank(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    atol, rtol = (x if x is None else torch.as_tensor(x, dtype=torch.float64) for x in (atol, rtol))
    tolerances = _tolerances(a, atol, rtol)
    return aten.linalg_matrix_rank.atol_rtol_tensor(_blocks(a), hermitian=hermitian, **tolerances) // 2


@PATTERN.rewrites("linalg_lstsq", priority=Tier.COMPLEX)
def least_squares(a: Tensor, b: Tensor, rcond: float | None, *, driver: str | None = None) -> Any:
    is_vector = stacks.is_vector(a, b)
    columns = _columns(b[..., None] if is_vector else b)
    cutoff: Any = default_rtol(a) if rcond is None else rcond
    x, residuals, ranks, values = solve_least_squares(_blocks(a), columns, cutoff, driver, is_vector=False)
    solution = _from_columns(x)
    return solution[..., 0] if is_vector else solution, residuals, ranks // 2, values[..., ::2]
