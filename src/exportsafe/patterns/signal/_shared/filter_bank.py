"""The short-time transform of a real signal, without a copy of its overlapping frames.

Of Cooley and Tukey's two stages, the first is a grouped convolution whose weights hold the window and the
twiddles. The second is then one matrix. As in `dft.real_spectrum`, half of the first stage's bins suffice.
"""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import product, steps, take
from exportsafe.patterns.signal._shared import dft
from exportsafe.rules import is_static, onnx_op

_LONGEST = 1024  # with longer frames, cutting them out is as fast


def phase_count(n: Any, hop: Any) -> int | None:
    """The length of the second stage, or None if no good one divides both the frame and the hop."""
    if not is_static(n, hop) or not 8 <= n <= _LONGEST:
        return None
    block, best = math.gcd(n, hop), math.sqrt(n / 2)  # the second stage is complex, so it costs double
    fitting = [
        count for count in range(2, block + 1, 2) if block % count == 0 and best / 2 < count < 2 * best
    ]
    return min(fitting, key=lambda count: n / count + 2 * count, default=None)


def spectrum(signal: Tensor, window: Tensor, hop: int, count: Any, phases: int, scale: Any) -> Tensor:
    """[batch, samples] to [batch, bins, 2, count]. A phase is every `phases`-th sample."""
    batch, n = signal.shape[0], window.shape[0]
    block, first = math.gcd(n, hop), n // phases
    half, stride, taps = first // 2 + 1, hop // block, n // block

    # Channels are the places in a block, ordered by phase. No tap lies outside the frame, so NaN stays in it.
    places = steps(block, signal).view(-1, phases).t()
    blocks = (count - 1) * stride + taps
    x = dft.resize(signal, 1, blocks * block).reshape(batch, blocks, block).transpose(1, 2)
    x = take(x, 1, places.flatten())
    sample = places[:, None, :, None] + block * steps(taps, x)
    weights = torch.stack(dft.roots(n, sample * steps(half, x)[:, None, None], x.dtype, scale), 1)
    weights = (weights * take(window, 0, sample)[:, None]).view(phases * 2 * half, -1, taps)
    x = onnx_op("Conv", x, weights, group=phases, strides=[stride], shape=[batch, weights.shape[0], count])

    table = dft.matrix(x, phases, (2, phases, 2, phases), False).permute(1, 0, 3, 2)
    is_conjugated = (2 * steps(phases, x) >= phases)[:, None] & (steps(2, x) == 1)
    table = torch.where(is_conjugated[..., None, None], -table, table).reshape(2 * phases, 2 * phases)
    x = product(table, x.view(batch, 2 * phases, half * count))

    wanted = steps(n // 2 + 1, x)
    wanted = torch.where(wanted % first < half, wanted, n - wanted)[:, None]
    rows = (2 * (wanted // first) + steps(2, x)) * half + wanted % first
    return take(x.view(batch, 2 * phases * half, count), 1, rows)
