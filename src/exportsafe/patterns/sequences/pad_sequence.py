from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.compat import recurrent
from exportsafe.patterns.sequences._shared.tracer import lengths_of
from exportsafe.rules import Pattern, concatenate, decline, has_run_time_length, is_static

PATTERN = Pattern(
    "pad-sequence",
    title="pad_sequence of sequences of any length",
    cause="The longest length is found in C++, which takes the example's longest sequence to stay so.",
    cure="The longest length is computed in the graph, also for a list whose own length varies.",
)


@PATTERN.rewrites("pad_sequence")
def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool, padding_value: Any, padding_side: str = "right"
) -> Any:
    if is_static(*(size for x in sequences for size in x.shape)):
        return decline("the lengths are fixed")
    first, longest = sequences[0], sequences[0].shape[0]
    for x in sequences[1:]:
        longest = torch.sym_max(longest, x.shape[0])

    def padded(x: Tensor) -> Tensor:
        filler = first.new_full((longest - x.shape[0], *first.shape[1:]), padding_value)
        x = x.to(first.dtype).expand(x.shape[0], *first.shape[1:])
        return torch.cat([filler, x] if padding_side == "left" else [x, filler])

    return torch.stack([padded(x) for x in sequences], 0 if batch_first else 1)


@PATTERN.intercepts(recurrent.pad_sequence)
def pad_list_of_any_length(
    sequences: Sequence[Any], batch_first: bool = False, padding_value: Any = 0.0, padding_side: str = "right"
) -> Any:
    if not has_run_time_length(sequences):
        return decline("the number of sequences is fixed")
    flat = concatenate(sequences, 0, new_axis=False)
    lengths = lengths_of(sequences)[:, None]
    longest: Any = lengths.max().item()
    steps = torch.arange(longest) - (longest - lengths if padding_side == "left" else 0)
    rows = torch.where((steps >= 0) & (steps < lengths), lengths.cumsum(0) - lengths + steps, flat.shape[0])
    rows = rows if batch_first else rows.T
    source = torch.cat([flat, flat.new_full((1, *flat.shape[1:]), padding_value)])
    return source.index_select(0, rows.flatten()).unflatten(0, rows.shape)
