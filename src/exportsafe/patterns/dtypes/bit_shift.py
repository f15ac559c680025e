from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import as_dtype, common_dtype
from exportsafe.rules import Pattern, broadcast, decline, onnx_op, operator_name

PATTERN = Pattern(
    "bit-shift",
    title="Shifts of unsigned integers, or by a tensor",
    cause="The result is always cast to a signed type, and a shift by the full width or more is undefined.",
    cure="The bits are moved in 64 bits and cut to the dtype; a shift out of range moves them all out.",
)
_OVERLOADS = " ".join(
    f"bitwise_{side}_shift.Tensor bitwise_{side}_shift.Tensor_Scalar bitwise_{side}_shift.Scalar_Tensor "
    f"__{side[0]}shift__.Tensor __{side[0]}shift__.Scalar"
    for side in ("left", "right")
)


@PATTERN.rewrites(_OVERLOADS)
def shift(x: Any, amount: Any) -> Any:
    dtype = common_dtype(x, amount)
    if dtype.is_floating_point or dtype == torch.bool:
        return decline("only integers can be shifted")
    width = torch.iinfo(dtype).bits
    if isinstance(x, Tensor) and x.dtype.is_signed and isinstance(amount, int) and 0 <= amount < width:
        return decline("torch.onnx is right for a signed tensor and a fixed amount in range")
    x, amount = as_dtype(x, dtype).long(), as_dtype(amount, dtype).long()
    in_range = (amount >= 0) & (amount < width)
    amount, shape = torch.where(in_range, amount, 63), broadcast(x, amount)[0].shape
    if operator_name() in ("bitwise_left_shift", "__lshift__"):
        one = torch.ones_like(amount, dtype=torch.uint64)
        power = onnx_op("BitShift", one, amount.to(torch.uint64), direction="LEFT").long()
        return (x * (power * in_range)).to(dtype)
    return onnx_op("BitShift", x, amount, shape=shape, direction="RIGHT").to(dtype)
