import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.indexing._shared.layout import flat, gather, may_be_wide, worth_tuning
from exportsafe.rules import Integer, Pattern, check, decline, is_static, known, onnx_op, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "roll-shift",
    title="roll and flip",
    cause="A shift that is computed at run time is not translated, an empty dimension divides by zero, and "
    "each rolled axis copies the tensor twice.",
    cure="The shift is reduced in the graph, and neighbouring axes are rolled by one gather of whole rows.",
)


def _cut(size: Integer, shift: Integer) -> Any:
    """The position of the element that comes first."""
    return (-shift) % torch.sym_max(size, 1)


def _by_slices(x: Tensor, dim: int, shift: Integer) -> Tensor:
    cut = _cut(x.shape[dim], shift)
    if known(cut == 0):
        return x
    return onnx_op("Concat", aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut), axis=dim, shape=x.shape)


def _by_rows(x: Tensor, shifts: dict[int, Any]) -> Tensor:
    first, stop = min(shifts), max(shifts) + 1
    sizes = x.shape[first:stop]
    rows = steps(math.prod(sizes), x).reshape(sizes)
    for dim, shift in shifts.items():
        rows = _by_slices(rows, dim - first, shift)
    return gather(x.reshape([*x.shape[:first], rows.numel(), *x.shape[stop:]]), first, rows)


@PATTERN.rewrites("roll")
def roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int]) -> Tensor:
    check(len(shifts) == max(len(dims), 1), "roll() needs one shift for each dimension")
    if is_static(*shifts, *x.shape) and not worth_tuning(x.numel()):
        return decline("torch.onnx is right for fixed shifts and sizes here")
    if not dims or not x.ndim:
        return _by_slices(flat(x), 0, shifts[0]).reshape(x.shape)
    total: dict[int, Any] = {}
    for dim, shift in zip(dims, shifts, strict=True):
        total[wrap_dim(dim, x.ndim)] = total.get(wrap_dim(dim, x.ndim), 0) + shift
    if worth_tuning(x.numel()) and may_be_wide(x.shape[max(total) + 1 :]):
        return _by_rows(x, total)
    for dim, shift in total.items():
        x = _by_slices(x, dim, shift)
    return x


@PATTERN.rewrites("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.clone() if x.ndim == 0 else decline("the tensor has an axis")
