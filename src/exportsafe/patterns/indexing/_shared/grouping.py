"""Reduces the rows that go to one target together, where a scatter would take them element by element."""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps, take
from exportsafe.patterns._shared.operands import reduce
from exportsafe.patterns.indexing._shared.layout import gather
from exportsafe.rules import Integer, computed_list, concatenate, onnx_op, onnx_outputs, while_loop

_OPERATORS = {"add": ("ReduceSum", "Add"), "max": ("ReduceMax", "Max"), "min": ("ReduceMin", "Min")}
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread most evenly over [0, 1)
_TILE = 2**17  # elements that stay in the cache between a Gather and its reduction
# What grouping costs, in elements that a scatter combines in the same time.
_COST_TO_START = 2**17
_COST_OF_ROW = 24  # of the source or of the target


def grouping_pays(slots: Integer, count: Integer, width: Integer) -> Any:
    """Whether `combine_rows` beats a scatter of `count` rows into `slots` rows. Never, if they are empty."""
    return count * width >= _COST_TO_START + _COST_OF_ROW * (count + slots)


def tally(slots: Tensor, dim: int, index: Tensor) -> Tensor:
    """Adds 1 to a slot for each time that the index names it."""
    return onnx_op("ScatterElements", slots, index, torch.ones_like(index), axis=dim, reduction="add")


def _starts(lengths: Tensor) -> Tensor:
    return onnx_op("CumSum", lengths, 0, exclusive=1)


def _where(mask: Tensor) -> Tensor:
    return onnx_op("NonZero", mask, dtype=torch.int64, shape=[1, None]).squeeze(0)


def _grouped(index: Tensor, degree: Tensor, starts: Tensor) -> Tensor:
    """The positions in `index`, ordered by its values. This takes a third of the time of TopK.

    Each position is hashed to one of its target's cells. The few that share a cell take turns:
    all write to its next free place, and those that are overwritten try again.
    """
    rows = steps(index.shape[0], index)
    turns = rows.double() * _GOLDEN
    cell = gather(starts, 0, index) + ((turns - turns.floor()) * gather(degree.double(), 0, index)).long()
    places = gather(_starts(tally(torch.zeros_like(rows), 0, cell)), 0, cell)

    def settle(order: Tensor, rows: Tensor, places: Tensor) -> tuple[Tensor, ...]:
        order = onnx_op("ScatterElements", order, places, rows)
        lost = _where(gather(order, 0, places) != rows)
        return order, gather(rows, 0, lost), gather(places, 0, lost) + 1

    return while_loop(lambda _, rows, __: rows.shape[0] > 0, settle, (rows, rows, places))[0]


def combine_rows(x: Tensor, index: Tensor, src: Tensor, how: str) -> Tensor:
    """Combines `src[i]` into `x[index[i]]`, for matrices that are not empty. `how` is ONNX's reduction.

    Targets of one degree are reduced together, so nothing is padded, however skewed the degrees are.
    """
    width, (over_axis, of_two) = x.shape[1], _OPERATORS[how]
    degree = tally(index.new_zeros(x.shape[0]), 0, index)
    starts = _starts(degree)
    order = _grouped(index, degree, starts)

    targets = _where(degree > 0)
    count = targets.shape[0]
    outputs = [(torch.int64, [count])] * 2
    degree, ranking = onnx_outputs("TopK", gather(degree, 0, targets), [count], outputs=outputs, largest=0)
    targets = gather(targets, 0, ranking)
    starts = gather(starts, 0, targets)
    # Both terms rise, so a tile ends where either does.
    tile = degree + onnx_op("Div", _starts(degree) * width, _TILE)
    edges = _where(torch.constant_pad_nd(tile, [1, 0]) != torch.constant_pad_nd(tile, [0, 1]))

    def reduced(number: Any) -> Tensor:
        first, stop = (onnx_op("Gather", edges, [at], shape=[1]) for at in (number, number + 1))
        ranks = onnx_op("Range", 0, take(degree, 0, first.squeeze(0)), 1, dtype=torch.int64, shape=[None])
        places = onnx_op("Slice", starts, first, stop, shape=[None])[:, None] + ranks
        return reduce(over_axis, take(src, 0, gather(order, 0, places)), [1])

    totals = concatenate(computed_list(edges.shape[0] - 1, reduced), 0, new_axis=False)
    return onnx_op("ScatterND", x, targets[:, None], onnx_op(of_two, take(x, 0, targets), totals))
