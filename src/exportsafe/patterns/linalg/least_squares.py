from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import promoted
from exportsafe.patterns.linalg._shared import jacobi, stacks
from exportsafe.patterns.linalg.singular_values import checked
from exportsafe.rules import Pattern, cond, known

PATTERN = Pattern(
    "least-squares",
    title="pinv, lstsq and matrix_rank",
    cause="These rest on a singular value decomposition, which ONNX lacks.",
    cure="Jacobi rotations in a Loop that stops on convergence, with torch's tolerances. Every driver "
    "of lstsq takes its rank from the singular values.",
)


def default_rtol(a: Tensor) -> Tensor:
    return torch.scalar_tensor(torch.sym_max(*a.shape[-2:]), dtype=torch.float64) * torch.finfo(a.dtype).eps


def _kept(values: Tensor, a: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values count as other than zero. `values` has the batch axes of `a`."""

    floor = promoted(0.0 if atol is None else atol, torch.float64)[..., None]
    share = (
        torch.where(floor > 0, 0.0, default_rtol(a))
        if rtol is None
        else promoted(rtol, torch.float64)[..., None]
    )
    return values > torch.maximum(floor, share * stacks.largest(values, values.ndim - 1))


def _pseudo_inverse(
    stack: Tensor, dtype: torch.dtype, keep: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The pseudo-inverses, and the singular values."""
    values, w, rotation = jacobi.orthogonalize(stacks.upright(stack).mT, dtype)
    weights = torch.where(keep(values).reshape(values.shape), 1 / values, 0.0).unsqueeze(2)
    inverse = (w * weights).mT @ (rotation * weights)
    count, rows, columns = stack.shape
    return cond(rows < columns, lambda: inverse, lambda: inverse.mT).reshape(count, columns, rows), values


def _input(a: Tensor, hermitian: bool) -> Tensor:
    return stacks.mirrored(stacks.stacked(a, square=True), upper=False) if hermitian else checked(a)


@PATTERN.rewrites("linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_float")
def pinv(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    def keep(values: Tensor) -> Tensor:
        return _kept(stacks.unstacked(values, a.shape[:-2], torch.float64), a, atol, rtol)

    return stacks.like(_pseudo_inverse(_input(a, hermitian), a.dtype, keep)[0], a)


@PATTERN.rewrites("linalg_pinv linalg_pinv.rcond_tensor pinverse")
def pinv_with_rcond(a: Tensor, rcond: Any, hermitian: bool = False) -> Tensor:
    return pinv(a, rtol=rcond, hermitian=hermitian)


@PATTERN.rewrites("linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float")
def matrix_rank(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    values = jacobi.singular_values(_input(a, hermitian), a.dtype)
    return _kept(stacks.unstacked(values, a.shape[:-2], torch.float64), a, atol, rtol).sum(-1)


@PATTERN.rewrites("linalg_matrix_rank linalg_matrix_rank.tol_tensor")
def matrix_rank_with_tol(a: Tensor, tol: Any, hermitian: bool) -> Tensor:
    return matrix_rank(a, atol=tol, rtol=0.0, hermitian=hermitian)


@PATTERN.rewrites("linalg_lstsq")
def lstsq(a: Tensor, b: Tensor, rcond: float | None, *, driver: str | None = None) -> Any:
    return solve_least_squares(a, b, rcond, driver, is_vector=stacks.is_vector(a, b))


def solve_least_squares(a: Tensor, b: Tensor, rcond: Any, driver: str | None, *, is_vector: bool) -> Any:
    driver = (driver or ("gelsy" if a.device.type == "cpu" else "gels")).lower()
    if driver == "gels":  # it takes the rank to be full
        rcond = 0.0
    elif isinstance(rcond, (int, float)) and rcond < 0:
        rcond = torch.finfo(a.dtype).eps / 2
    targets = b.unsqueeze(-1) if is_vector else b
    batch = stacks.common_batch(a, targets)
    stack = stacks.stacked(a, batch)
    targets = stacks.right_hand_side(targets, batch, stack)
    inverse, values = _pseudo_inverse(stack, a.dtype, lambda values: _kept(values, a, None, rcond))
    x, rank = inverse @ targets, _kept(values, a, None, rcond).sum(1)
    solution, residuals = stacks.unstacked(x, batch, a.dtype), a.new_zeros(0)
    rows, columns = stack.shape[1:]
    if driver != "gelsy" and not known(rows <= columns):
        residuals = stacks.unstacked((stack @ x - targets).square().sum(1), batch, a.dtype)
        given = torch.scalar_tensor(rows > columns, dtype=torch.bool) & (
            (rank == columns).all() | (driver == "gels")
        )
        residuals = residuals[: (given * residuals.shape[0]).item()]
    return (
        solution.squeeze(-1) if is_vector else solution,
        residuals,
        rank.new_zeros(0) if driver == "gels" else rank.reshape(batch),
        stacks.unstacked(values, batch, a.dtype) if driver in ("gelsd", "gelss") else a.new_zeros(0),
    )
