"""Reads a batch at fractional positions by gathering, where ONNX's GridSample cannot."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor


def read(x: Tensor, pixels: Sequence[Tensor]) -> Tensor:
    """[batch, channel, point], from a whole-numbered [batch, point] for each axis. Outside, `x` is 0."""
    index = torch.zeros_like(pixels[0], dtype=torch.int64)
    inside = torch.ones_like(pixels[0], dtype=torch.bool)
    for length, pixel in zip(x.shape[2:], pixels, strict=True):
        inside = inside & (pixel >= 0) & (pixel < length)
        index = index * length + pixel.long()
    index = torch.where(inside, index, math.prod(x.shape[2:]))
    flat = torch.constant_pad_nd(x.flatten(2), [0, 1])
    return flat.gather(2, index[:, None].expand(*x.shape[:2], index.shape[1]))


def blend(x: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """Like `read`, with linear interpolation between the pixels around each position."""
    neighbours = []
    for position in positions:
        below = position.floor()
        neighbours.append([(below, below + 1 - position), (below + 1, position - below)])
    terms = []
    for corner in itertools.product(*neighbours):
        pixels, (weight, *others) = zip(*corner, strict=True)
        terms.append(read(x, pixels) * math.prod(others, start=weight)[:, None])
    return sum(terms[1:], terms[0])
