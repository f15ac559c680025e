import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from exportsafe.rules import Pattern, check, decline, known

PATTERN = Pattern(
    "empty-concatenation",
    title="cat onto an empty tensor, or of several dtypes",
    cause="torch skips an empty vector among tensors of any rank, and promotes dtypes. Concat does neither.",
    cure="The empty vectors are left out, and the rest are converted to the common dtype.",
)


def _promoted(tensors: Sequence[Tensor]) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    return [x.to(dtype) for x in tensors]


@PATTERN.rewrites("cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    rank = max((x.ndim for x in tensors), default=0)
    skipped = [x.ndim == 1 and (rank > 1 or known(x.shape[0] == 0)) for x in tensors]
    if not any(skipped) and len({x.dtype for x in tensors}) <= 1:
        return decline("the tensors have one dtype, and none is an empty vector")
    kept = []
    for x, skip in zip(_promoted(tensors), skipped, strict=True):
        if skip:
            check(x.shape[0] == 0, "the tensors of a cat must have the same number of dimensions")
        else:
            kept.append(x)
    return torch.cat(kept, dim) if kept else _promoted(tensors)[0].clone()


@PATTERN.rewrites("stack")
def stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    if len({x.dtype for x in tensors}) > 1:
        return torch.stack(_promoted(tensors), dim)
    return decline("the tensors have one dtype")
