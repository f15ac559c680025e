from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import promoted
from exportsafe.patterns.order._shared.bisection import bisect
from exportsafe.patterns.order._shared.ranking import pick, ranking
from exportsafe.rules import Pattern, check, known

PATTERN = Pattern(
    "sorted-search",
    title="searchsorted, bucketize and isin",
    cause="searchsorted has no lowering, nor has isin beyond a few test values. bucketize is slow, and "
    "needs a fixed number of boundaries.",
    cure="A binary search, unrolled for a table of fixed length and a Loop otherwise.",
)
_FEW_TESTS = 8


def _promoted(a: Any, b: Any) -> list[Tensor]:
    def stand_in(x: Any) -> Any:
        return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(x), x)

    dtype = torch.result_type(stand_in(a), stand_in(b))
    return [promoted(x, dtype) for x in (a, b)]


@PATTERN.rewrites("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    table: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    table, values = _promoted(table, values)
    if table.ndim != 1:
        message = "searchsorted(): the leading dimensions of the boundaries and the values must match"
        check(table.ndim == values.ndim > 0, message)
        for have, want in zip(values.shape[:-1], table.shape[:-1], strict=True):
            check(have == want, message)
    if sorter is not None:
        table = table.gather(-1, sorter)
    found = bisect(table, values, right or side == "right")
    return found.int() if out_int32 else found


@PATTERN.rewrites("bucketize.Tensor bucketize.Scalar")
def bucketize(values: Any, boundaries: Tensor, **options: bool) -> Tensor:
    check(boundaries.ndim == 1, "bucketize(): boundaries tensor must be 1 dimension")
    return searchsorted(boundaries, values, **options)  # type: ignore[arg-type]


@PATTERN.rewrites("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def isin(elements: Any, tests: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    elements, tests = _promoted(elements, tests)
    tests, flat = tests.reshape(tests.numel()), elements.reshape(elements.numel())
    if known(tests.numel() <= _FEW_TESTS) or known(flat.numel() <= _FEW_TESTS):
        found = (tests.unsqueeze(1) == flat).any(0)
    else:
        ordered = pick(tests, 0, ranking(tests, 0))
        table = torch.where(ordered.isnan(), torch.inf, ordered) if tests.is_floating_point() else ordered
        place = bisect(table, flat, right=False)
        found = (pick(torch.cat([ordered, ordered.new_zeros(1)]), 0, place) == flat) & (place < tests.numel())
    return (~found if invert else found).view(elements.shape)
