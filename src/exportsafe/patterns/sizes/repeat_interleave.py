from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns.indexing._shared.layout import flat, gather, may_be_wide, worth_tuning
from exportsafe.rules import Pattern, assume, check, known, onnx_op, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "repeat-interleave",
    title="repeat_interleave",
    cause="A run-time count expands the wrong axis, and a tensor of counts is compared with every position "
    "of the result, in quadratic time.",
    cure="A running sum finds the source of each position, and one gather copies the rows.",
)


def _along(x: Tensor, dim: int | None) -> tuple[Tensor, int]:
    return (flat(x), 0) if dim is None else (x, wrap_dim(dim, x.ndim))


@PATTERN.rewrites("repeat_interleave.Tensor")
def sources(counts: Tensor, *, output_size: Any = None) -> Tensor:
    check(counts.ndim == 1 and not counts.is_floating_point(), "the repeats must be a vector of integers")
    bounds = torch.cat([counts.new_zeros(1), counts]).long()
    check(onnx_op("ReduceMin", bounds, keepdims=0, shape=[]) >= 0, "the repeats cannot be negative")
    bounds = bounds.cumsum(0)
    total: Any = bounds[-1].item()
    assume(total >= 0)
    if output_size is not None:
        check(total == output_size, "output_size is not the sum of the repeats")
        total = output_size
    ends = bounds[1:]
    passed = onnx_op(
        "ScatterElements", ends.new_zeros(total + 1), ends, torch.ones_like(ends), reduction="add"
    )
    return passed[:total].cumsum(0).to(counts.dtype)


@PATTERN.rewrites("repeat_interleave.self_int")
def by_number(x: Tensor, count: Any, dim: int | None, *, output_size: Any = None) -> Tensor:
    x, dim = _along(x, dim)
    size = x.shape[dim]
    check(count >= 0, "the repeats cannot be negative")
    check(output_size is None or size * count == output_size, "output_size is not the sum of the repeats")
    if may_be_wide(x.shape[dim + 1 :]) and worth_tuning(x.numel() * count) and not known(size == 1):
        return gather(x, dim, flat(steps(size, x)[:, None].expand(size, count)))
    spread = x.unsqueeze(dim + 1).expand(replaced(x.shape, dim, size, count))
    return spread.reshape(replaced(x.shape, dim, size * count))


@PATTERN.rewrites("repeat_interleave.self_Tensor")
def by_tensor(x: Tensor, counts: Tensor, dim: int | None, *, output_size: Any = None) -> Any:
    x, dim = _along(x, dim)
    check(counts.ndim <= 1, "the repeats must be a number or a vector")
    if known(counts.numel() == 1):
        return by_number(x, counts.item(), dim, output_size=output_size)
    check(
        (counts.shape[0] == x.shape[dim]) | (counts.shape[0] == 1), "there must be a repeat for each element"
    )
    return gather(x, dim, sources(counts.long().expand(x.shape[dim]), output_size=output_size))
