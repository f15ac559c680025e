from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import axes_of, count_of, reduce
from exportsafe.rules import Pattern, decline, known, operator_name

PATTERN = Pattern(
    "empty-reduction",
    title="any() of no elements, and reductions over no axes",
    cause="any() is a maximum cast to bool, and the maximum of nothing is the lowest integer, which is true.",
    cure="The maximum is compared with 0. A reduction over no axes keeps each element.",
)


@PATTERN.rewrites("any any.dim any.dims all all.dim all.dims")
def any_or_all(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    name = operator_name()
    axes = [] if dim is not None and not isinstance(dim, int) and not dim else axes_of(x, dim)
    if axes and x.dtype != torch.uint8 and (name == "all" or known(count_of(x, axes) > 0)):
        return decline("torch.onnx is right for these axes and this dtype")
    result = x.bool()
    if axes:
        result = (
            reduce("ReduceMax" if name == "any" else "ReduceMin", result.to(torch.uint8), axes, keepdim) > 0
        )
    return result.to(torch.uint8) if x.dtype == torch.uint8 else result


@PATTERN.rewrites("prod.dim_int")
def product(x: Tensor, dim: int, keepdim: bool, *, dtype: torch.dtype | None = None) -> Any:
    return decline("the tensor has an axis") if axes_of(x, dim) else x.prod(dtype=dtype)
