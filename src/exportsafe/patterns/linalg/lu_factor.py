from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.patterns.linalg._shared.elimination import eliminate, row_order, substitute, zero_pivot
from exportsafe.rules import ExportError, Pattern, check

PATTERN = Pattern(
    "lu-factor",
    title="lu, lu_factor, lu_solve and lu_unpack",
    cause="ONNX has no LU factorization.",
    cure="Gaussian elimination in a Loop, with the pivots that LAPACK chooses.",
)


@PATTERN.rewrites("linalg_lu_factor_ex", takes_complex=True)
def lu_factor_ex(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    if not pivot:
        raise ExportError("LU without pivoting has no ONNX form", "pass pivot=True", PATTERN.id)
    factors, pivots = eliminate(stacks.stacked(a), torch.sym_min(*a.shape[-2:]))
    info = zero_pivot(factors)
    if check_errors:
        stacks.check_info(info, "linalg.lu_factor: a pivot is zero, so the matrix is singular")
    return stacks.like(factors, a), stacks.like(pivots.int() + 1, a), stacks.like(info, a)


@PATTERN.rewrites("linalg_lu_factor", takes_complex=True)
def lu_factor(a: Tensor, *, pivot: bool = True) -> Any:
    return lu_factor_ex(a, pivot=pivot, check_errors=True)[:2]


@PATTERN.rewrites("linalg_lu", takes_complex=True)
def lu(a: Tensor, *, pivot: bool = True) -> Any:
    factors, pivots, _ = lu_factor_ex(a, pivot=pivot)
    return lu_unpack(factors, pivots, True, True)


def _order(pivots: Tensor, batch: Any, stack: Tensor) -> Tensor:
    count = pivots.shape[-1]
    check(((pivots > 0) & (pivots <= stack.shape[1])).all(), "the pivots must be between 1 and LU.size(-2)")
    return row_order(pivots.long().expand(*batch, count).reshape(stack.shape[0], count) - 1, stack.shape[1])


@PATTERN.rewrites("lu_unpack", takes_complex=True)
def lu_unpack(factors: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> Any:
    stack, count = stacks.stacked(factors), torch.sym_min(*factors.shape[-2:])
    permutation = lower = upper = factors.new_zeros(0)
    if unpack_pivots:
        order = _order(pivots, factors.shape[:-2], stack)
        permutation = stacks.like((stacks.grid(stack)[0] == order.unsqueeze(1)).to(factors.dtype), factors)
    if unpack_data:
        lower = stacks.part(stack, 2, 0, count)
        rows, columns = stacks.grid(lower)
        lower = stacks.like(torch.where(rows > columns, lower, (rows == columns).double()), factors)
        upper = stacks.like(stacks.triangle(stacks.part(stack, 1, 0, count), upper=True), factors)
    return permutation, lower, upper


@PATTERN.rewrites("linalg_lu_solve", takes_complex=True)
def lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    batch = stacks.common_batch(factors, b)
    stack = stacks.stacked(factors, batch, square=True)
    x, order = stacks.right_hand_side(b, batch, stack, left), _order(pivots, batch, stack)
    stack = stack.conj() if adjoint else stack
    if left != adjoint:
        x = substitute(stack, stacks.take_rows(x, order), upper=False, unit=True)
        x = substitute(stack, x, upper=True)
    else:
        x = substitute(stack.mT, substitute(stack.mT, x, upper=False), upper=True, unit=True)
        x = stacks.take_rows(x, order.argsort(1))
    return stacks.unstacked(x if left else x.mT, batch, b.dtype)
