"""The order that torch sorts by, and the small steps that this family shares."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced
from exportsafe.rules import (
    Integer,
    assumes_finite,
    capabilities,
    cond,
    known,
    onnx_op,
    onnx_outputs,
    wrap_dim,
)

_FEW = 4096  # below this many values, a branch costs more than it saves


def along(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """The tensor with at least one axis, and `dim` counted from the front."""
    return (x if x.ndim else x.unsqueeze(0)), wrap_dim(dim, x.ndim)


def positions(x: Tensor, dim: int) -> Tensor:
    """0, 1, 2, ... along `dim`, shaped to broadcast against x."""
    return torch.arange(x.shape[dim], device=x.device).view(x.shape[dim], *[1] * (x.ndim - dim - 1))


def pick(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """`x.gather(dim, index)` for an index that is valid by construction, and may be int32."""
    return onnx_op("GatherElements", x, index, shape=index.shape, axis=dim)


def tally(total: Tensor, dim: int, index: Tensor, amounts: Tensor) -> Tensor:
    return onnx_op("ScatterElements", total, index, amounts, axis=dim, reduction="add")


def unless_nan(x: Tensor, quick: Callable[[], Any], careful: Callable[[], Any]) -> Any:
    """`careful()`, but a large tensor without NaN takes the way `quick()` on the CPU."""
    if assumes_finite():
        return quick()
    if not capabilities().tuned_for_cpu or known(x.numel() <= _FEW):
        return careful()
    return cond(onnx_op("ReduceSum", x, shape=[], keepdims=0).isnan(), careful, quick)


def _top_indices(keys: Tensor, k: Integer, dim: int, largest: bool) -> Tensor:
    shape = replaced(keys.shape, dim, k)
    outputs = [(keys.dtype, shape), (torch.int64, shape)]
    return onnx_outputs("TopK", keys, [k], outputs=outputs, axis=dim, largest=int(largest))[1]


def ranking(x: Tensor, dim: int, descending: bool = False, k: Any = None) -> Tensor:
    """The first k indices of a stable sort in which NaN is above infinity."""
    k = x.shape[dim] if k is None else k
    if not x.is_floating_point():
        return _top_indices(x, k, dim, descending)

    def with_nan() -> Tensor:
        if x.dtype != torch.float64 and capabilities().has_float64:
            keys = torch.where(x.isnan(), torch.inf, x.double().clamp(-1e300, 1e300))
            return _top_indices(keys, k, dim, descending)
        # No wider type has room above infinity, so a second selection orders the infinities and NaN.
        keys = torch.where(x.isnan(), torch.inf, x)
        kinds = (keys == torch.inf).int() + x.isnan().int()
        by_kind = _top_indices(kinds, k, dim, descending)
        return torch.where(pick(kinds, dim, by_kind) > 0, by_kind, _top_indices(keys, k, dim, descending))

    return unless_nan(x, lambda: _top_indices(x, k, dim, descending), with_nan)


def run_starts(x: Tensor, dim: int) -> Tensor:
    """Whether each value differs from the one before it. The first one does."""
    first = positions(x, dim) == 0
    before = (torch.arange(x.shape[dim], device=x.device) - 1).clamp(min=0)
    return (x != x.index_select(dim, before)) | first
