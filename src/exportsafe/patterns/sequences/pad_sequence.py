from collections.abc import Sequence
from typing import Any

import torch

from exportsafe.compat import recurrent
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static
from exportsafe.tracing.control.segments import has_segment, length_of
from exportsafe.tracing.functions import lists

Tensor = torch.Tensor

PATTERN = Pattern(
    "pad-sequence",
    title="pad_sequence of sequences of any length",
    cause="The longest length is found in C++, which takes the example's longest sequence to stay so.",
    cure="The longest length is computed in the graph, also for a list whose own length varies.",
)


@PATTERN.rewrites(torch.ops.aten.pad_sequence.default)
def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool, padding_value: Any, padding_side: str = "right"
) -> Any:
    if is_static(*(size for x in sequences for size in x.shape)):
        return NotImplemented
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
    if not has_segment(sequences):
        return NotImplemented
    flat = lists.concatenate(sequences, 0, new_axis=False)
    sizes = lists.computed(length_of(sequences), lambda i: lists.item_at(sequences, i).shape[0])
    lengths = lists.build_tensor(sizes, torch.int64)[:, None]
    longest: Any = lengths.max().item()
    steps = torch.arange(longest) - (longest - lengths if padding_side == "left" else 0)
    rows = torch.where((steps >= 0) & (steps < lengths), lengths.cumsum(0) - lengths + steps, flat.shape[0])
    rows = rows if batch_first else rows.T
    source = torch.cat([flat, flat.new_full((1, *flat.shape[1:]), padding_value)])
    return source.index_select(0, rows.flatten()).unflatten(0, rows.shape)
