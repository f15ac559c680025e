from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.indexing._shared.combining import combine
from exportsafe.patterns.indexing._shared.layout import flat
from exportsafe.rules import Pattern, check, decline, known, onnx_op

PATTERN = Pattern(
    "embedding-bag",
    title="EmbeddingBag",
    cause="The bags are visited one by one in a Loop, which is slow and mishandles some of the options.",
    cure="All rows are gathered at once and reduced into their bags.",
)


def _bag_of_each(ids: Tensor, offsets: Tensor) -> Tensor:
    offsets, slots = offsets.long(), ids.new_zeros(ids.shape[0] + 1, dtype=torch.int64)
    starts = onnx_op("ScatterElements", slots, offsets, torch.ones_like(offsets), reduction="add")
    return starts[: ids.shape[0]].cumsum(0) - 1


@PATTERN.intercepts(F.embedding_bag)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    valid = input.ndim == (2 if offsets is None else 1) and weight.ndim == 2 and not input.is_floating_point()
    if not valid or mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        return decline("torch rejects these arguments")
    rows = F.embedding(input, weight, max_norm=max_norm, norm_type=norm_type)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(-1)
    if offsets is None and padding_idx is None and (mode == "sum" or known(input.shape[1] > 0)):
        return rows.amax(1) if mode == "max" else rows.mean(1) if mode == "mean" else rows.sum(1)
    if offsets is None:
        count, bags = input.shape[0], flat(steps(input.shape[0], input)[:, None].expand(input.shape))
    else:
        count, bags = offsets.shape[0] - int(include_last_offset), _bag_of_each(input, offsets)
        check(count >= 0, "include_last_offset needs at least one offset")
    if padding_idx is not None:  # padding goes to a spare bag, as do the ids after the last offset
        padding = padding_idx + weight.shape[0] if padding_idx < 0 else padding_idx
        bags = torch.where(flat(input) == padding, count, bags)
    rows, totals = rows.reshape(input.numel(), weight.shape[1]), weight.new_zeros(count + 1, weight.shape[1])
    return combine(totals, 0, bags, rows, mode, include_self=mode == "sum")[:count]
