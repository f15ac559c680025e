"""Block masks. torch's own functions branch on run-time sizes, so these stand in for them."""

import inspect
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.capture.foreign.flex.mods import Mod, at_each_score
from exportsafe.tracing.core.trace import current

_BLOCK_SIZE = 128  # torch's default


def _ordered(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """How many blocks of each row are set, and the columns with those first."""
    return blocks.sum(-1).int(), blocks.int().argsort(dim=-1, descending=True, stable=True).int()


def _is_listed(counts: Tensor, indices: Tensor, columns: Tensor) -> Tensor:
    """For each row, whether each of the columns is among its first `counts` indices."""
    is_used = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
    return (torch.where(is_used, indices, -1).unsqueeze(-1) == columns).any(-2)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def create_mask(
    mod_fn: Mod, B: Any, H: Any, Q_LEN: Any, KV_LEN: Any, device: torch.device | None = None
) -> Tensor:
    scores = torch.zeros(1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN, device=device)
    parameters = inspect.signature(mod_fn).parameters.values()
    if sum(parameter.default is parameter.empty for parameter in parameters) == 5:
        return at_each_score(mod_fn, scores, takes_score=True) != -math.inf
    return at_each_score(mod_fn, scores, takes_score=False)


def from_kv_blocks(
    kind: Any,
    /,
    kv_num_blocks: Tensor,
    kv_indices: Tensor,
    full_kv_num_blocks: Tensor | None = None,
    full_kv_indices: Tensor | None = None,
    BLOCK_SIZE: Any = _BLOCK_SIZE,
    mask_mod: Mod | None = None,
    seq_lengths: Any = None,
    compute_q_blocks: bool = True,
    **options: Any,
) -> Any:
    listed = kv_num_blocks, kv_indices, full_kv_num_blocks, full_kv_indices
    mask = kind.from_kv_blocks(*listed, BLOCK_SIZE, mask_mod, seq_lengths, compute_q_blocks=False, **options)
    size = mask.BLOCK_SIZE[1]
    columns = torch.arange((mask.seq_lengths[1] + size - 1) // size, device=kv_indices.device)
    if compute_q_blocks:
        mask.q_num_blocks, mask.q_indices = _ordered(_is_listed(kv_num_blocks, kv_indices, columns).mT)
    if compute_q_blocks and full_kv_num_blocks is not None and full_kv_indices is not None:
        full = _is_listed(full_kv_num_blocks, full_kv_indices, columns)
        mask.full_q_num_blocks, mask.full_q_indices = _ordered(full.mT)
    return current().journal.born(mask)


def create_block_mask(
    kind: Any,
    /,
    mask_mod: Mod,
    B: Any,
    H: Any,
    Q_LEN: Any,
    KV_LEN: Any,
    device: torch.device | None = None,
    BLOCK_SIZE: Any = _BLOCK_SIZE,
    _compile: bool = False,
    separate_full_blocks: bool = True,
    **backward_options: Any,
) -> Any:
    mask, (height, width) = create_mask(mask_mod, B, H, Q_LEN, KV_LEN, device), _pair(BLOCK_SIZE)
    rows, columns = (Q_LEN + height - 1) // height, (KV_LEN + width - 1) // width
    padded = F.pad(mask.float(), (0, columns * width - KV_LEN, 0, rows * height - Q_LEN))
    counts = padded.reshape(*mask.shape[:2], rows, height, columns, width).sum(5).sum(3)
    is_full = (counts == height * width) & separate_full_blocks
    full_counts, full_indices = _ordered(is_full) if separate_full_blocks else (None, None)
    partial = _ordered((counts > 0) & ~is_full)
    return from_kv_blocks(kind, *partial, full_counts, full_indices, BLOCK_SIZE, mask_mod, (Q_LEN, KV_LEN))


def visible(mask: Any, scores: Tensor, is_compiled: bool) -> Tensor:
    """Eager reads only the mask_mod. A compiled kernel reads it only in the blocks that are partly full."""
    by_mod = at_each_score(mask.mask_mod, scores, takes_score=False)
    if not is_compiled:
        return by_mod
    rows, columns = (
        torch.arange(length, device=scores.device) // size
        for length, size in zip(scores.shape[2:], mask.BLOCK_SIZE, strict=True)
    )
    partial = by_mod & _is_listed(mask.kv_num_blocks, mask.kv_indices, columns).index_select(-2, rows)
    if mask.full_kv_indices is None:
        return partial
    return partial | _is_listed(mask.full_kv_num_blocks, mask.full_kv_indices, columns).index_select(-2, rows)
