"""`flex_attention`, as attention over the whole matrix of scores. torch's own function runs a compiler."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from exportsafe import tracing
from exportsafe.capture.foreign.flex import masks
from exportsafe.capture.foreign.flex.mods import Mod, at_each_score
from exportsafe.compat import modules
from exportsafe.patterns._shared.operands import as_dtype, widened
from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core.trace import current

PATTERN = "flex-attention"
_MODULE = "torch.nn.attention.flex_attention"  # slow to import, and loaded by any model that uses it


def stand_in(callee: Any) -> Callable[..., Any] | None:
    module, function = sys.modules.get(_MODULE), modules.uncompiled(callee)
    if module is None:
        return None
    if function is module.flex_attention:
        return functools.partial(_joined, _flex_attention, function is not callee)
    if function is module.create_block_mask:
        return functools.partial(_joined, masks.create_block_mask, module.BlockMask)
    if function is module.create_mask:
        return functools.partial(_joined, masks.create_mask)
    if isinstance(function, MethodType) and function.__func__ is module.BlockMask.from_kv_blocks.__func__:
        return functools.partial(_joined, masks.from_kv_blocks, function.__self__)
    return None


def _joined(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    current().report(PATTERN)
    return join(lambda: function(*args, **kwargs))


def _grouped_product(x: Tensor, shared: Tensor) -> Tensor:
    """`x @ shared`, where each head of `shared` serves several of `x` without being copied."""
    batch, heads, rows, depth = x.shape
    groups = shared.shape[1]
    if tracing.known(heads == groups):
        return x @ shared
    product = x.reshape(batch, groups, heads // groups * rows, depth) @ shared
    return product.reshape(batch, heads, rows, shared.shape[3])


def _attend(
    query: Tensor, key: Tensor, value: Tensor, scale: Any, score_mod: Mod | None, visible: Mod | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's log-sum-exp and largest score. A row that sees no key gives 0."""
    scores = _grouped_product(widened(query), widened(key).mT)
    scale = as_dtype(query.shape[3], torch.float64).rsqrt() if scale is None else scale
    scores = modified = scores * as_dtype(scale, scores.dtype)
    if score_mod is not None:
        modified = at_each_score(score_mod, scores, takes_score=True)
        modified = modified.to(torch.promote_types(modified.dtype, scores.dtype))
    if visible is not None:
        modified = torch.where(visible(scores), modified, -math.inf)
    largest = modified.amax(3)
    is_closed = largest == -math.inf
    output = _grouped_product(modified.softmax(3).to(query.dtype), value.to(query.dtype))
    log_sum = torch.where(is_closed, -math.inf, modified.logsumexp(3))
    return torch.where(is_closed.unsqueeze(3), 0, output), log_sum, largest


def _check_sizes(query: Tensor, key: Tensor, value: Tensor, block_mask: Any, enable_gqa: bool) -> None:
    def check(condition: Any, message: str) -> None:
        tracing.check(condition, f"flex_attention: {message}")

    check(query.ndim == key.ndim == value.ndim == 4, "query, key and value must be 4D")
    if enable_gqa:
        check(query.shape[1] % key.shape[1] == 0, "the query's heads must be a multiple of the key's")
    else:
        check(query.shape[1] == key.shape[1], "query and key differ in heads; pass enable_gqa=True")
    is_shared = block_mask is not None and key.shape[0] == 1
    check((query.shape[0] == key.shape[0]) | is_shared, "query and key differ in batch size")
    if block_mask is not None:
        for length, x in zip(block_mask.seq_lengths, (query, key), strict=True):
            check(length == x.shape[2], "the block mask was made for another length")


def _flex_attention(
    is_compiled: bool,
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: Any = None,
    scale: Any = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    module = sys.modules[_MODULE]
    _check_sizes(query, key, value, block_mask, enable_gqa)
    visible = None
    if block_mask is not None:
        visible = functools.partial(masks.visible, block_mask, is_compiled=is_compiled)
        if block_mask.mask_mod is module.noop_mask and not is_compiled:
            tracing.note(
                "precision",
                "this block mask has no mask_mod, so it hides nothing in the graph, as in uncompiled "
                "flex_attention; call torch.compile(flex_attention) itself for its blocks to count",
            )
    output, log_sum, largest = _attend(query, key, value, scale, score_mod, visible)
    if return_aux is not None:
        asked = (log_sum if return_aux.lse else None, largest if return_aux.max_scores else None)
        return output, module.AuxOutput(*asked)
    return (output, log_sum) if return_lse else output


def operator(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod,
    block_mask: tuple[Any, ...],
    scale: Any,
    kernel_options: Any,
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
) -> tuple[Tensor, ...]:
    """The form in an exported program, which passes captured tensors on and takes logarithms to base 2."""

    def modified(*position: Tensor) -> Tensor:
        return score_mod(*position, *score_mod_other_buffers)

    def is_visible(*position: Tensor) -> Tensor:
        return block_mask[-1](*position, *mask_mod_other_buffers)

    visible = functools.partial(at_each_score, is_visible, takes_score=False)
    output, *statistics = _joined(_attend, query, key, value, scale, modified, visible)
    return output, *(x / math.log(2) for x in statistics)
