from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.order._shared.ranking import along, pick, ranking
from exportsafe.rules import Pattern, check, decline, is_static

PATTERN = Pattern(
    "sort-order",
    title="A stable sort, or sort and topk of values that may be NaN",
    cause="A stable sort has no lowering, and ONNX's TopK leaves the place of NaN open.",
    cure="TopK runs on keys that put NaN above infinity. Equal values always keep their order, which is "
    "one of the orders that torch allows without stable=True.",
)


def _ranked(x: Tensor, k: Any, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    values, dim = along(x, dim)
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    order = ranking(values, dim, descending, k)
    return pick(values, dim, order), order


@PATTERN.rewrites("sort.stable")
def stable_sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    return _ranked(x, None, dim, descending)


@PATTERN.rewrites("sort")
def sort(x: Tensor, dim: int, descending: bool) -> Any:
    return _ranked(x, None, dim, descending) if x.is_floating_point() else decline("integers have no NaN")


@PATTERN.rewrites("topk")
def topk(x: Tensor, k: Any, dim: int, largest: bool, in_order: bool) -> Any:
    if x.ndim and is_static(k) and not x.is_floating_point():
        return decline("k is fixed, and integers have no NaN")
    size = x.shape[dim] if x.ndim else 1
    check((k >= 0) & (k <= size), "topk(): selected index k out of range")
    return _ranked(x, k, dim, largest)
