"""Embedding tables with a scale and an offset for each row. Only the rows that are read are dequantized."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns.quantized._shared.operands import named, on_floats, once_for, refuse, spellings
from exportsafe.patterns.quantized.quantized_layer import PATTERN
from exportsafe.rules import check, operator_name


def _take_apart(packed: Any) -> tuple[Tensor, Tensor, Tensor]:
    table = torch.ops.quantized.embedding_bag_unpack(packed)
    scales = table.q_per_channel_scales().float()[:, None]
    offsets = -table.q_per_channel_zero_points().float()[:, None] * scales
    levels = table.int_repr()
    if table.dtype == torch.quint4x2:
        levels = torch.stack([levels % 16, levels // 16], -1).view(table.shape)
        scales, offsets = scales.half().float(), offsets.half().float()  # as they are packed
    return levels, scales, offsets


def _rows(packed: Any, indices: Tensor, is_pruned: bool) -> Tensor:
    if is_pruned:
        refuse("an embedding table with pruned rows is not exported", "quantize the whole table")
    parts = zip(once_for(packed, lambda: _take_apart(packed)), ("weight", "scale", "offset"), strict=True)
    levels, scales, offsets = (F.embedding(indices, named(part, role)) for part, role in parts)
    return levels.float() * scales + offsets


@PATTERN.intercepts(*spellings("embedding_byte embedding_4bit"))
@on_floats
def embedding(packed: Any, indices: Tensor, is_pruned: bool) -> Tensor:
    return _rows(packed, indices, is_pruned)


@PATTERN.intercepts(*spellings("embedding_bag_byte embedding_bag_4bit"))
@on_floats
def embedding_bag(packed: Any, indices: Tensor, offsets: Tensor | None, *options: Any) -> Tensor:
    """torch's quantized kernels always add, whatever the mode."""
    _, _, is_pruned, weights, _, include_last_offset = options
    rows = _rows(packed, indices, is_pruned)
    if weights is not None:
        rows = rows * weights.reshape(indices.shape).unsqueeze(-1)
    if offsets is None:
        return rows.sum(1)
    if operator_name().endswith("4bit"):  # torch's kernel would read other rows than the offsets say
        check((offsets[:1] == 0).all(), "the first offset of an embedding bag must be 0")
    positions = torch.arange(rows.shape[0])
    return F.embedding_bag(
        positions, rows, offsets.long(), mode="sum", include_last_offset=include_last_offset
    )
