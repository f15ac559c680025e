"""Binary search that probes the places that torch probes, so it agrees on NaN and unsorted tables too."""

import numpy as np
import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import take
from exportsafe.patterns.order._shared.ranking import pick
from exportsafe.rules import is_static, known, onnx_op, while_loop

_LARGEST_TREE = 2**16


def bisect(table: Tensor, values: Tensor, right: bool) -> Tensor:
    """Where each value belongs along the table's last axis. Both have one dtype."""
    size = table.shape[-1]
    if known(size == 0):
        return torch.zeros_like(values, dtype=torch.int64)
    sought = values.reshape(values.numel()) if table.ndim == 1 else values
    # The tree's probes are stored in the file, which only many values repay.
    few = size if known(values.numel() * 8 < size) else 0
    unrolled = is_static(size) and size <= _LARGEST_TREE and few < 256
    return (_descend if unrolled else _halve)(table, sought, right).view(values.shape)


def _goes_left(probe: Tensor, values: Tensor, right: bool) -> Tensor:
    return probe > values if right else probe >= values


def _descend(table: Tensor, values: Tensor, right: bool) -> Tensor:
    """Walks down the tree of probes, one level a step. Node i has the children 2i + 1 (left) and 2i."""
    size, axis = table.shape[-1], table.ndim - 1
    start, end = np.array([0]), np.array([size])
    node = None
    for _ in range(size.bit_length()):
        middle = (start + end) // 2
        probes = take(table, axis, torch.tensor(np.minimum(middle, size - 1).tolist(), dtype=torch.int32))
        left = _goes_left(probes if node is None else pick(probes, axis, node), values, right).int()
        node = left if node is None else node + node + left
        start = np.stack([np.minimum(middle + 1, end), start], 1).ravel()
        end = np.stack([end, middle], 1).ravel()
    assert node is not None
    return pick(torch.tensor(start.tolist(), device=values.device), 0, node.reshape(node.numel()))


def _halve(table: Tensor, values: Tensor, right: bool) -> Tensor:
    size = table.shape[-1]
    padded = torch.cat([table, table.new_zeros(*table.shape[:-1], 1)], -1)  # a finished search may probe here

    def step(span: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, ...]:
        middle = onnx_op("Div", start + end, 2)
        left = _goes_left(pick(padded, table.ndim - 1, middle), values, right)
        start = torch.where(left, start, torch.minimum(middle + 1, end))
        return onnx_op("Div", span, 2), start, torch.where(left, middle, end)

    start = torch.zeros_like(values, dtype=torch.int64)
    span = torch.scalar_tensor(size, dtype=torch.int64)
    return while_loop(lambda span, *_: span > 0, step, (span, start, start + size))[1]
