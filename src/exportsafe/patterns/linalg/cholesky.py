from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import cofactors, stacks
from exportsafe.patterns.linalg._shared.elimination import substitute, zero_pivot
from exportsafe.patterns.linalg._shared.stacks import line
from exportsafe.rules import Pattern, capabilities, cond, for_loop, is_static, known

PATTERN = Pattern(
    "cholesky",
    title="cholesky, cholesky_solve and cholesky_inverse",
    cause="ONNX has no Cholesky factorization.",
    cure="A Loop computes one column at a time. The graph fails on a matrix that is not positive "
    "definite, as eager does; cholesky_ex returns info instead.",
)
_LARGEST_UNROLLED = 4
_SMALL_BATCH = 16


def _by_columns(a: Tensor) -> tuple[Tensor, Tensor]:
    """Like LAPACK, it stops at a pivot that is not positive, and leaves that pivot in place."""
    rows, columns = stacks.grid(a)

    def step(k: Any, a: Tensor, info: Tensor) -> tuple[Tensor, Tensor]:
        done = stacks.part(a, 2, 0, k)
        column = line(a, 2, k) - done @ line(done, 1, k).mH
        pivot, going = line(column, 1, k).real, info == 0
        positive = pivot > 0
        column = torch.where(rows == k, pivot, column) if a.is_complex() else column
        written = going & ((rows == k) | positive & (rows > k))
        column = torch.where(written, torch.where(positive, column / pivot.sqrt(), column), line(a, 2, k))
        return torch.where(columns == k, column, a), torch.where(going & ~positive, k + 1, info)

    info = a.new_zeros(a.shape[0], 1, 1, dtype=torch.int64)
    factor, info = for_loop(a.shape[1], step, (stacks.triangle(a, upper=False), info))
    return factor, info.view(a.shape[0]).int()


def _unrolled(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factors, entry by entry over the whole batch, and whether all exist."""
    size, entries = a.shape[1], cofactors.batch_last(a).unbind(0)
    factor = [[torch.zeros_like(entries[0])] * size for _ in range(size)]
    for i in range(size):
        for j in range(i + 1):
            rest = entries[i * size + j]
            for k in range(j):
                rest = rest - factor[i][k] * factor[j][k]
            factor[i][j] = rest.sqrt() if i == j else rest / factor[j][j]
    # An earlier pivot that is not positive makes the last one NaN.
    return torch.stack([x for row in factor for x in row]).t().reshape(a.shape), (factor[-1][-1] > 0).all()


@PATTERN.rewrites("linalg_cholesky_ex", takes_complex=True)
def cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    if known(a.shape[-1] == 0):
        return a.clone(), a.new_zeros(a.shape[:-2], dtype=torch.int32)
    stack = stacks.stacked(a.mT if upper else a, square=True)
    count, size = stack.shape[:2]
    small = is_static(size) and 0 < size <= _LARGEST_UNROLLED and not a.is_complex()
    if small and capabilities().tuned_for_cpu and not known(count <= _SMALL_BATCH):
        quick, exists = _unrolled(stack)
        no_faults = a.new_zeros(count, dtype=torch.int32)
        factor, info = cond(exists, lambda: (quick, no_faults), lambda: _by_columns(stack))
    else:
        factor, info = _by_columns(stack)
    if check_errors:
        stacks.check_info(info, "linalg.cholesky: the input is not positive-definite")
    return stacks.like(factor.mT if upper else factor, a), stacks.like(info, a)


@PATTERN.rewrites("linalg_cholesky cholesky", takes_complex=True)
def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    return cholesky_ex(a, upper=upper, check_errors=True)[0]


@PATTERN.rewrites("cholesky_solve", takes_complex=True)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    batch = stacks.common_batch(factor, b)
    lower = stacks.stacked(factor.mH if upper else factor, batch, square=True)
    halfway = substitute(lower, stacks.right_hand_side(b, batch, lower), upper=False)
    return stacks.unstacked(substitute(lower.mH, halfway, upper=True), batch, b.dtype)


@PATTERN.rewrites("cholesky_inverse", takes_complex=True)
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    lower = stacks.stacked(factor.mH if upper else factor, square=True)
    stacks.check_info(zero_pivot(lower), "cholesky_inverse: the input matrix is singular")
    inverse = substitute(lower, stacks.identity(lower, *lower.shape[1:]), upper=False)
    return stacks.like(inverse.mH @ inverse, factor)
