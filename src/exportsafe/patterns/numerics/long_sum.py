from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import HALVES, axes_of, count_of, reduce
from exportsafe.rules import Pattern, capabilities, decline, is_static, known, onnx_op, operator_name

PATTERN = Pattern(
    "long-sum",
    title="Sums, means and running totals of many values",
    cause="ONNX Runtime adds them one by one in float32, so the error grows with their number. torch adds "
    "in a cascade, or in float64.",
    cure="Long sums are taken in float64.",
)
# The error of adding n equal terms in order stays under n * 2^-25. On the last axes 16 lanes share them.
_LONGEST, _LANES = 2**12, 16
_SHORT_SCAN = 128
# A tensor with at most this many results is large only if the reduced axes are.
_FEW_RESULTS = 16


def _widening_helps() -> bool:
    return capabilities().has_float64 and not capabilities().on_gpu


def _may_be_long(x: Tensor, axes: list[int]) -> bool:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    is_last = all(known(x.shape[axis] == 1) for axis in kept if axis > axes[0])
    count, results = count_of(x, axes), count_of(x, kept)
    if known(count <= _LONGEST * (_LANES if is_last else 1)):
        return False
    return is_static(count) or known(results <= _FEW_RESULTS)


@PATTERN.rewrites("sum sum.dim_IntList mean mean.dim")
def total(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    dtype, axes = dtype or x.dtype, axes_of(x, dim)
    if dtype not in (torch.float32, *HALVES) or not _widening_helps():
        return decline("the runtime's sum is accurate for this dtype and target")
    if not axes or not _may_be_long(x, axes):
        return decline("the reduced axes are not taken to be long")
    op_type = "ReduceSum" if operator_name() == "sum" else "ReduceMean"
    return reduce(op_type, x.to(dtype).double(), axes, keepdim).to(dtype)


@PATTERN.rewrites("cumsum")
def running_total(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    dtype, axes = dtype or x.dtype, axes_of(x, dim)
    if dtype != torch.float32 or not _widening_helps():
        return decline("only float32 on the CPU is widened")
    if not axes or known(count_of(x, axes) <= _SHORT_SCAN):
        return decline("the axis is short")
    return onnx_op("CumSum", x.float().double(), axes[0]).float()
