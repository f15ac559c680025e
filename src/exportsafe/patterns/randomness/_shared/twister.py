"""The Mersenne Twister (MT19937) behind torch's CPU generator, on int64 tensors that hold 32 bits each.

A window is 624 consecutive words of the recurrence: the one that was given out last, and the next 623.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import assume, concatenate, for_loop, known

WINDOW = 624
_LAG = 397
_STEP = WINDOW - _LAG  # this many new words depend on old ones alone
_WORD = 2**32 - 1


def _shifted(words: Tensor, bits: int) -> Tensor:
    return torch.div(words, 2**bits, rounding_mode="trunc")


def _following(window: Tensor) -> Tensor:
    mixed = (window[:_STEP] & 0x80000000) | (window[1 : _STEP + 1] & 0x7FFFFFFF)
    return window[_LAG:] ^ _shifted(mixed, 1) ^ ((mixed & 1) * 0x9908B0DF)


def _tempered(words: Tensor) -> Tensor:
    words = words ^ _shifted(words, 11)
    words = words ^ ((words * 2**7) & 0x9D2C5680)
    words = words ^ ((words * 2**15) & 0xEFC60000)
    return words ^ _shifted(words, 18)


def moved(window: Tensor, count: int) -> Tensor:
    """The window `count` words later, without a Loop."""
    for done in range(0, count, _STEP):
        step = min(_STEP, count - done)
        window = torch.cat([window[step:], _following(window)[:step]])
    return window


def draw(window: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """The next `count` random words, and the window after them."""

    def extend(index: Any, window: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        new = _following(window)
        return torch.cat([window[_STEP:], new]), [*parts, new]

    if known(count <= _STEP):
        new = _following(window)
    else:
        new = concatenate(for_loop(count // _STEP + 1, extend, [window, []])[1], 0, new_axis=False)
    words = torch.cat([window, new])
    assume(words.shape[0] >= count + WINDOW)
    return _tempered(words[torch.arange(count) + 1]), words[torch.arange(WINDOW) + count]


def first_window(seed: Tensor) -> Tensor:
    def extend(index: Any, word: Tensor, words: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return ((word ^ _shifted(word, 30)) * 1812433253 + index + 1) & _WORD, [*words, word]

    words = for_loop(WINDOW, extend, [seed & _WORD, []])[1]
    return moved(concatenate(words, 0, new_axis=True).view(WINDOW), WINDOW - 1)
