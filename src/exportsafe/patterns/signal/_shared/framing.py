"""Cutting a signal into overlapping frames, and adding frames up again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps, take
from exportsafe.patterns.signal._shared import dft
from exportsafe.patterns.signal._shared.planes import join, split
from exportsafe.rules import assume, check, is_static, onnx_op

_MOST_SLICES = 32


def number(argument: Any, default: Any = None) -> Any:
    """An argument that torch's parser would read out of a tensor."""
    if argument is None:
        return default
    return argument.item() if hasattr(argument, "dtype") else argument


def by_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return join(*map(function, split(x))) if x.is_complex() else function(x)


def full_window(window: Tensor | None, n: Any, width: Any, like: Tensor) -> Tensor:
    """The window in the middle of a frame of n samples."""
    check((width > 0) & (width <= n), "RuntimeError: expected 0 < win_length <= n_fft")
    if window is None:
        window = torch.ones(width, dtype=like.dtype.to_real(), device=like.device)
    check(window.shape[0] == width, "RuntimeError: the window's length is not win_length")
    return by_parts(lambda plane: dft.resize(plane, 0, n, (n - width) // 2), window)


def frames(signal: Tensor, n: Any, hop: Any, count: Any) -> Tensor:
    """[batch, samples] to [batch, n, count]."""
    check(hop > 0, "RuntimeError: expected hop_length > 0")
    assume(count >= 1)
    batch, overlap = signal.shape[0], (n + hop - 1) // hop

    def cut(x: Tensor) -> Tensor:
        blocks = count + overlap - 1
        x = dft.resize(x, 1, blocks * hop)
        if not is_static(n, hop) or overlap > _MOST_SLICES:
            return take(x, 1, steps(n, x)[:, None] + steps(count, x) * hop)
        x = x.reshape(batch, blocks, hop).transpose(1, 2)
        pieces = [x[:, : n - shift * hop, shift : shift + count] for shift in range(overlap)]
        return onnx_op("Concat", *pieces, axis=1, shape=[batch, n, count])

    return by_parts(cut, signal)


def overlap_add(pieces: Tensor, hop: Any) -> Tensor:
    """[n, batch, count] to [batch, samples], with some zeros after the last frame.

    Block r of every frame belongs r places later. Padding each such layer by one element and reading the
    whole with the old layer length shifts them all at once.
    """
    check(hop > 0, "RuntimeError: expected hop_length > 0")
    n, batch, count = pieces.shape
    overlap = (n + hop - 1) // hop
    blocks = count + overlap - 1
    layer = hop * batch * blocks
    x = dft.resize(dft.resize(pieces, 0, overlap * hop), 2, blocks).reshape(overlap, layer)
    x = dft.resize(dft.resize(x, 1, layer + 1).view(overlap * (layer + 1)), 0, overlap * layer)
    x = x.view(overlap, layer).sum(0).view(hop, batch * blocks)
    return x.t().reshape(batch, blocks * hop)
