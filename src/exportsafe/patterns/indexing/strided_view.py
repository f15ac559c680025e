import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.indexing._shared.layout import (
    along,
    flat,
    flat_memory,
    gather,
    is_single,
    with_layout,
)
from exportsafe.rules import Pattern, check, decline, is_static, known, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "strided-view",
    title="as_strided and Tensor.unfold",
    cause="The strides are applied to the view's elements in their logical order, not to the memory beneath "
    "it, and windows are gathered one element at a time.",
    cure="The strides address the tensor that owns the memory, and windows are gathered in blocks.",
)


def _addresses(x: Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> Tensor:
    total = torch.full((), offset, device=x.device)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        total = total + along(steps(count, x) * step, axis, len(size))
    return total


@PATTERN.intercepts(torch.as_strided, Tensor.as_strided)
def view_of_memory(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    """The result is a view of the owner, so that writes reach the elements outside `input` too."""
    offset = input.storage_offset() if storage_offset is None else storage_offset
    return aten.as_strided(flat_memory(input), size, stride, offset)


@PATTERN.rewrites("as_strided as_strided_copy")
def as_strided(x: Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> Tensor:
    offset = x.storage_offset() if offset is None else offset
    return with_layout(gather(flat_memory(x), 0, _addresses(x, size, stride, offset)), stride, offset)


@PATTERN.rewrites("as_strided_scatter", takes_complex=True)
def as_strided_scatter(x: Tensor, src: Tensor, size: Any, stride: Any, offset: Any) -> Tensor:
    addresses = _addresses(x, size, stride, 0 if offset is None else offset)
    memory = aten.index_put(flat_memory(x), [flat(addresses)], flat(src.to(x.dtype)))
    return as_strided(memory, x.shape, x.stride(), x.storage_offset())


@PATTERN.rewrites("unfold unfold_copy")
def unfold(x: Tensor, dim: int, size: Any, step: Any) -> Tensor:
    dim, strides = wrap_dim(dim, x.ndim), x.stride()
    check((size >= 0) & (step > 0), "unfold() needs a size of at least 0 and a step of at least 1")
    check(size <= (x.shape[dim] if x.ndim else 1), "unfold(): the window is longer than the dimension")
    if x.ndim == 0:
        return x.reshape(1)[:size]
    count = (x.shape[dim] - size) // step + 1
    shape = [*replaced(x.shape, dim, count), size]
    block = math.gcd(size, step) if is_static(size, step) and is_single(x.shape[dim + 1 :]) else 1
    block = size if known(size == step) else block
    blocks = x.shape[dim] // block
    kept = x if known(block == 1) else x.narrow(dim, 0, blocks * block)
    if known(size == step):
        windows = kept.reshape(replaced(x.shape, dim, count, size))
    else:
        index = (steps(count, x) * (step // block))[:, None] + steps(size // block, x)
        windows = gather(kept.reshape(replaced(x.shape, dim, blocks, block)) if block > 1 else x, dim, index)
    windows = windows.reshape(shape) if is_single(x.shape[dim + 1 :]) else windows.movedim(dim + 1, -1)
    layout = [*replaced(strides, dim, strides[dim] * step), strides[dim]]
    return with_layout(windows, layout, x.storage_offset())


@PATTERN.intercepts(Tensor.unfold)
def unfold_by_run_time_window(input: Tensor, dimension: int, size: Any, step: Any) -> Tensor:
    """torch's parser would fix the numbers. as_strided says the same, and is a view too."""
    size, step = (as_number(n) for n in (size, step))
    if is_static(size, step) or input.ndim == 0:
        return decline("the window is fixed, or the tensor has no axis")
    dim, strides = wrap_dim(dimension, input.ndim), input.stride()
    check((size >= 0) & (step > 0) & (size <= input.shape[dim]), "unfold(): the window does not fit")
    shape = [*replaced(input.shape, dim, (input.shape[dim] - size) // step + 1), size]
    return view_of_memory(input, shape, [*replaced(strides, dim, strides[dim] * step), strides[dim]])
