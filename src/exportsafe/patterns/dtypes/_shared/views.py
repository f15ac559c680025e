"""Where a tensor that is viewed as another dtype came from, and how it lies in memory."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import argument_leaves, produced_by
from exportsafe.tracing.core.tensors import as_tensor, meta_of, value_of

aten = torch.ops.aten
_FARTHEST_SOURCE = 32
# These only move elements, so they do the same to floats as to their bits.
_MOVERS = {
    *(aten.alias, aten.clone, aten.detach, aten.expand, aten.squeeze, aten.unsqueeze, aten.view),
    *(aten.flip, aten.permute, aten.repeat, aten.roll, aten.t, aten.transpose),
    *(aten.cat, aten.gather, aten.index, aten.index_select, aten.select, aten.slice, aten.stack),
    *(aten.index_copy, aten.index_put, aten.select_scatter, aten.slice_scatter),
}


def is_moved_view(x: Tensor, visited: set[Any]) -> bool:
    """Whether some of its elements come unchanged from a `view(dtype)`."""
    op, args, _ = produced_by(x)
    if op is aten.view.dtype:
        return True
    step = op, value_of(x).id  # an operator that changes nothing passes its argument's id on
    if op is None or op.overloadpacket not in _MOVERS or step in visited or len(visited) > _FARTHEST_SOURCE:
        return False
    visited.add(step)
    data = [y for y in argument_leaves(args) if isinstance(y, Tensor) and y.is_floating_point()]
    accumulates = op.overloadpacket is aten.index_put and any(args[3:])
    is_plain = not accumulates and all(y.dtype == x.dtype for y in data)
    return is_plain and any(is_moved_view(y, visited) for y in data)


def laid_out_like(result: Tensor, x: Tensor) -> Tensor:
    """Strides decide whether a later `reshape` or `contiguous` shares memory with `x`."""
    strides, value = meta_of(x).strides, value_of(result)
    if strides is not None and result.element_size() != x.element_size():
        strides = (*(step * x.element_size() // result.element_size() for step in strides[:-1]), 1)
    return as_tensor(value.retyped(dataclasses.replace(value.meta, strides=strides)))
