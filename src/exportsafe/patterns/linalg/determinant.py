import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import cofactors, elimination, stacks
from exportsafe.rules import Pattern, capabilities, decline, known

PATTERN = Pattern(
    "determinant",
    title="det, logdet and slogdet",
    cause="logdet is the logarithm of Det, which overflows or vanishes for larger matrices. slogdet has "
    "no lowering, and ONNX Runtime has Det for float32 on the CPU alone.",
    cure="The logarithms of the pivots of an LU factorization are summed. Small float32 matrices use "
    "cofactors.",
)


def _signed_pivots(a: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    size = a.shape[1]
    factors, swaps = elimination.eliminate(a, size)
    pivots = stacks.diagonal(factors)
    return torch.where(swaps == torch.arange(size, device=a.device), pivots, -pivots)


@PATTERN.rewrites("linalg_det det", takes_complex=True)
def det(a: Tensor) -> Tensor:
    stack = stacks.stacked(a, square=True)
    if cofactors.suits(stack, a.dtype):
        return stacks.like(cofactors.determinant(stack), a)
    if a.dtype == torch.float32 and "Det" not in capabilities().lacks and known(a.shape[-1] > 0):
        return decline("one Det says it")
    return stacks.like(_signed_pivots(stack).prod(1), a)


@PATTERN.rewrites("linalg_slogdet slogdet", takes_complex=True)
def slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    stack = stacks.stacked(a, square=True)
    small = cofactors.suits(stack, a.dtype)
    terms = cofactors.determinant(stack).unsqueeze(1) if small else _signed_pivots(stack)
    return stacks.like(terms.sgn().prod(1), a), stacks.like(terms.abs().log().sum(1), a)


@PATTERN.rewrites("logdet", takes_complex=True)
def logdet(a: Tensor) -> Tensor:
    sign, logarithm = slogdet(a)
    return sign.log() + logarithm if a.is_complex() else torch.where(sign < 0, torch.nan, logarithm)
