import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.layers.class_loss import MEAN, SUM
from exportsafe.rules import Pattern, for_loop

PATTERN = Pattern(
    "ctc-loss",
    title="The CTC loss",
    cause="It has no lowering.",
    cure="The forward recursion over alignments is a Loop over time.",
)


def _padded(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """One row for each sample, with blanks past its length and in one more column."""
    longest = torch.cat([lengths, lengths.new_zeros(1)]).max().item()
    steps = torch.arange(torch.sym_max(longest, 0) + 1, device=targets.device)
    if targets.ndim == 1:
        starts = lengths.cumsum(0) - lengths
    else:
        starts = torch.arange(targets.shape[0], device=targets.device) * targets.shape[1]
    flat = torch.cat([targets.flatten().long(), lengths.new_full([1], blank)])
    return flat[torch.where(steps < lengths[:, None], starts[:, None] + steps, targets.numel())]


def _shifted(x: Tensor, filler: float) -> Tensor:
    return torch.cat([x.new_full([x.shape[0], 1], filler), x], 1).narrow(1, 0, x.shape[1])


def _losses(logs: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """`gaps[:, s]` scores the paths that stand in the blank before label s; `hits[:, s]` those on it."""
    repeats = labels == _shifted(labels, -1)

    def step(time: Any, gaps: Tensor, hits: Tensor) -> tuple[Tensor, Tensor]:
        frame, previous, running = logs[time], _shifted(hits, -math.inf), (frames > time)[:, None]
        free = torch.logaddexp(gaps, previous)
        new_hits = torch.logaddexp(hits, torch.where(repeats, gaps, free)) + frame.gather(1, labels)
        return torch.where(running, free + frame[:, blank, None], gaps), torch.where(running, new_hits, hits)

    nowhere = logs.new_full(labels.shape, -math.inf)
    start = torch.where(torch.arange(labels.shape[1], device=logs.device) == 0, 0, nowhere)
    gaps, hits = for_loop(logs.shape[0], step, [start, nowhere])
    return -torch.logaddexp(gaps, _shifted(hits, -math.inf)).gather(1, lengths[:, None]).squeeze(1)


@PATTERN.rewrites("ctc_loss.Tensor ctc_loss.IntList")
def ctc_loss(
    logs: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int, reduction: int, zero_infinity: bool
) -> Tensor:
    frames, lengths = (torch.as_tensor(x, device=logs.device).long().flatten() for x in (frames, lengths))
    batch = logs if logs.ndim == 3 else logs[:, None]
    losses = _losses(batch, _padded(targets, lengths, blank), frames, lengths, blank)
    if zero_infinity:
        losses = torch.where(losses == math.inf, 0, losses)
    if reduction == MEAN:
        return (losses / lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == SUM or logs.ndim == 2 else losses
