import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import cofactors, elimination, stacks
from exportsafe.rules import Pattern, capabilities, check, cond, known

PATTERN = Pattern(
    "linear-solve",
    title="inv, solve and triangular solves",
    cause="ONNX has no operator that solves a linear system.",
    cure="Gaussian elimination with partial pivoting in a Loop, or cofactors for float32 matrices up to "
    "4 x 4. The graph fails on a singular matrix, as eager does; the _ex forms return info instead.",
)
_SINGULAR = "linalg: the solver failed because the input matrix is singular"


def _solve_stack(a: Tensor, b: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Without B, the inverse."""

    def eliminated() -> tuple[Tensor, Tensor]:
        x, info = elimination.solve(a, stacks.identity(a, *a.shape[1:]) if b is None else b)
        return x.to(dtype), info

    if not cofactors.suits(a, dtype) or not capabilities().tuned_for_cpu:
        return eliminated()
    inverse, is_accurate = cofactors.inverse(a)
    no_faults = a.new_zeros(a.shape[0], dtype=torch.int32)
    return cond(is_accurate, lambda: (cofactors.times(inverse, a.shape[1], b, dtype), no_faults), eliminated)


def _checked(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: function(*args, **kwargs, check_errors=True)[0]


@PATTERN.rewrites("linalg_inv_ex", takes_complex=True)
def inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    x, info = _solve_stack(stacks.stacked(a, square=True), None, a.dtype)
    if check_errors:
        stacks.check_info(info, _SINGULAR)
    return stacks.like(x, a), stacks.like(info, a)


@PATTERN.rewrites("linalg_solve_ex", takes_complex=True)
def solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    check(a.dtype == b.dtype, "linalg.solve: expected A and B to have the same dtype")
    if stacks.is_vector(a, b):
        check(left, "linalg.solve: vector broadcasting of the left hand side needs left=True")
        x, info = _solve_matrices(a, b.unsqueeze(-1), left)
        x = x.squeeze(-1)
    else:
        x, info = _solve_matrices(a, b, left)
    if check_errors:
        stacks.check_info(info, _SINGULAR)
    return x, info


def _solve_matrices(a: Tensor, b: Tensor, left: bool) -> tuple[Tensor, Tensor]:
    own = stacks.stacked(a, square=True)
    own = own if left else own.mT
    batch = stacks.common_batch(a, b)
    if b.ndim <= a.ndim and all(known(m == n) for m, n in zip(batch, a.shape, strict=False)):
        x, info = _solve_stack(own, stacks.right_hand_side(b, batch, own, left), a.dtype)
        x = stacks.unstacked(x if left else x.mT, batch, a.dtype)
    else:  # each A serves several B, so it is inverted once
        inverse, info = _solve_stack(own, None, own.dtype)
        inverse = stacks.unstacked(inverse, a.shape[:-2], own.dtype)
        x = (inverse @ stacks.widest(b) if left else stacks.widest(b) @ inverse.mT).to(a.dtype)
    return x, stacks.like(info, a)


PATTERN.rewrites("linalg_inv inverse")(_checked(inv_ex))
PATTERN.rewrites("linalg_solve")(_checked(solve_ex))


@PATTERN.rewrites("linalg_solve_triangular", takes_complex=True)
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    batch = stacks.common_batch(a, b)
    stack = stacks.stacked(a, batch, square=True)
    side = stacks.right_hand_side(b, batch, stack, left)
    x = elimination.substitute(stack if left else stack.mT, side, upper == left, unitriangular)
    return stacks.unstacked(x if left else x.mT, batch, a.dtype)


@PATTERN.rewrites("triangular_solve", takes_complex=True)
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unitriangular: bool) -> Any:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@PATTERN.rewrites("linalg_tensorinv", takes_complex=True)
def tensorinv(a: Tensor, ind: int) -> Tensor:
    check(ind > 0, "Expected a strictly positive integer for 'ind'")
    matrix = a.reshape(math.prod(a.shape[:ind]), math.prod(a.shape[ind:]))
    return torch.linalg.inv(matrix).reshape(*a.shape[ind:], *a.shape[:ind])


@PATTERN.rewrites("linalg_tensorsolve", takes_complex=True)
def tensorsolve(a: Tensor, b: Tensor, dims: list[int] | None) -> Tensor:
    if dims:
        a = a.movedim(list(dims), list(range(-len(dims), 0)))
    shape = a.shape[b.ndim :]
    return torch.linalg.solve(a.reshape(b.numel(), math.prod(shape)), b.reshape(b.numel())).reshape(shape)
