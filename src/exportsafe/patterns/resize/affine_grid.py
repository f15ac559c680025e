import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.resize._shared.axes import number
from exportsafe.patterns.resize._shared.windows import numbers, require
from exportsafe.rules import Pattern, decline, is_static

PATTERN = Pattern(
    "affine-grid",
    title="affine_grid for an image of any size",
    cause="The grid is built at the example's size, by a slow broadcast and sum.",
    cure="The graph builds each axis at run time, and one matrix product gives whole rows of the grid.",
)


def _coordinates(length: Any, align_corners: bool, like: Tensor) -> Tensor:
    span = torch.sym_max(length - 1, 1) if align_corners else length
    return (steps(length, like) * 2 - (length - 1)).to(like.dtype) / number(span, like.dtype, like)


@PATTERN.rewrites("affine_grid_generator")
def generate(theta: Tensor, size: Sequence[Any], align_corners: bool) -> Any:
    (batch, _, *lengths), count = size, len(size) - 2
    if count not in (2, 3) or theta.ndim != 3 or not theta.is_floating_point():
        return decline("it takes a batch of float matrices, for 2 or 3 axes")
    fits = (theta.shape[0] == batch) & (theta.shape[1] == count) & (theta.shape[2] == count + 1)
    require(fits, f"expected a batch of affine matrices of shape Nx{count}x{count + 1}")
    columns = widened(theta).transpose(1, 2)[:, :, None]  # [batch, x y (z) shift, 1, coordinate]
    *outer, across = (_coordinates(length, align_corners, columns) for length in lengths)
    first_row = across[:, None] * columns[:, :1] + columns[:, -1:]
    slopes = columns[:, 1:-1].expand(batch, count - 1, lengths[-1], count)
    factors = [
        line.reshape(-1, *[1] * axis).expand(lengths[:-1]) for axis, line in enumerate(reversed(outer))
    ]
    rows = torch.stack([*factors, torch.ones_like(factors[0])], -1).reshape(math.prod(lengths[:-1]), count)
    grid = rows @ torch.cat([slopes, first_row], 1).flatten(2)
    return grid.reshape(batch, *lengths, count).to(theta.dtype)


@PATTERN.intercepts(functional.affine_grid)
def at_run_time_size(theta: Tensor, size: Any, align_corners: bool | None = None) -> Any:
    size = numbers(list(size), len(size))
    if is_static(*size):
        return decline("the size is fixed")
    for length in size:
        require(length > 0, "Expected non-zero, positive output size")
    return generate(theta, size, bool(align_corners))
