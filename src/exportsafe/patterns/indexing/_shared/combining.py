"""Scatters that combine the values which meet at one element.

ONNX Runtime's ScatterND races on repeated indices, and its ScatterElements does not.
"""

import math

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.indexing._shared.grouping import combine_rows, grouping_pays, tally
from exportsafe.patterns.indexing._shared.layout import flat, is_single, worth_tuning
from exportsafe.patterns.indexing._shared.selection import Selection, fitted
from exportsafe.rules import assumes_finite, capabilities, check, cond, onnx_op

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}
_SPELLINGS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}
_WORKING_DTYPES = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}


def _neutral(reduction: str, dtype: torch.dtype) -> float:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype.is_floating_point:
        return -math.inf if reduction == "max" else math.inf
    return torch.iinfo(dtype).min if reduction == "max" else torch.iinfo(dtype).max


def _by_element(x: Tensor, dim: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    if index.ndim == src.ndim:
        return onnx_op("ScatterElements", x, index, src, axis=dim, reduction=how)
    if not worth_tuning(src.numel()):
        return onnx_op("ScatterElements", x, index[:, None].expand(src.shape), src, reduction=how)
    # The kernel walks along the axis, which for rows means a cache miss for each element.
    cells = (index * x.shape[1])[:, None] + steps(x.shape[1], index)
    return onnx_op("ScatterElements", flat(x), flat(cells), flat(src), reduction=how).reshape(x.shape)


def can_group(x: Tensor, reduce: str) -> bool:
    """A product keeps eager's order, which decides whether an overflow meets a zero."""
    is_product = reduce in ("mul", "multiply", "prod")
    return capabilities().tuned_for_cpu and not is_product and not x.is_complex()


def _scatter(x: Tensor, dim: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    def plain() -> Tensor:
        return _by_element(x, dim, index, src, how)

    if index.ndim == src.ndim or not can_group(x, how):
        return plain()
    return cond(grouping_pays(x.shape[0], *src.shape), lambda: combine_rows(x, index, src, how), plain)


def _extreme(x: Tensor, dim: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    """The kernel's maximum and minimum forget a NaN."""
    result = _scatter(x, dim, index, src, how)

    def with_nans() -> Tensor:
        met = _by_element(x.isnan().int(), dim, index, src.isnan().int(), "add")
        return torch.where(met > 0, math.nan, result)

    if assumes_finite():
        return result
    if not worth_tuning(src.numel()):
        return with_nans()
    total = onnx_op("ReduceSum", x, keepdims=0, shape=[]) + onnx_op("ReduceSum", src, keepdims=0, shape=[])
    return cond(total.isnan(), with_nans, result.clone)


def combine(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """`x.scatter_reduce`. The index has `src`'s shape, or is a vector that names whole rows of a matrix."""
    reduce, dtype = _SPELLINGS.get(reduce, reduce), x.dtype
    check(reduce in _REDUCTIONS, f"the reduction must be one of {', '.join(_REDUCTIONS)}, not {reduce}")
    how, working = _REDUCTIONS[reduce], _WORKING_DTYPES.get(dtype, dtype)
    x, src = x.to(working), src.to(working)
    if reduce == "mean" or not include_self:
        counts = tally(index.new_zeros(x.shape[: index.ndim]), dim, index)
        counts = counts if index.ndim == x.ndim else counts[:, None]
    if not include_self:
        x = torch.where(counts > 0, x.new_full((), _neutral(how, working)), x)
    forgetful = how in ("max", "min") and working.is_floating_point
    result = (_extreme if forgetful else _scatter)(x, dim, index, src, how)
    if reduce == "mean":
        counts = (counts + 1 if include_self else counts.clamp(min=1)).to(working)
        result = result.div(counts, rounding_mode=None if working.is_floating_point else "floor")
    return result.to(dtype)


def accumulate(picked: Selection, values: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    """`x`, with the values combined into the picked elements."""
    x, values = picked.x, fitted(picked, values)
    plain_sum = reduce == "sum" and include_self and x.dtype not in _WORKING_DTYPES
    if picked.distinct and plain_sum and not is_single(picked.row):
        return onnx_op("ScatterND", x, picked.coordinates(), values, reduction="add")
    index, row = flat(picked.offsets()), [] if is_single(picked.row) else [math.prod(picked.row)]
    rows = x.reshape(math.prod(x.shape[: picked.depth]), *row)
    return combine(rows, 0, index, values.reshape(index.shape[0], *row), reduce, include_self).reshape(
        x.shape
    )
