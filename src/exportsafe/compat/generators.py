"""The identity of a `torch.Generator`, and the bytes in which a CPU one keeps its state."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import torch

# The seed, words left, whether seeded, the next word's index, the words, three doubles of which the
# second is a normal number that was drawn ahead, and whether it is valid.
_LAYOUT = struct.Struct("=qiiQ624Qdddi")


class TwisterState(NamedTuple):
    seed: int
    words: list[int]
    used: int  # how many of the words have been given out
    spare: list[float]  # normal numbers come in pairs, so one may be left over


def identity(generator: Any) -> int:
    """The dispatcher hands on another Python object than the one that the model passed."""
    return generator._cdata


def read_state(generator: torch.Generator) -> TwisterState:
    seed, left, _, _, *words, _, spare, _, has_spare = _LAYOUT.unpack_from(generator.get_state().numpy().data)
    return TwisterState(seed, words, len(words) + 1 - left, [spare] if has_spare else [])


def with_state(state: TwisterState) -> torch.Generator:
    generator = torch.Generator()
    data, left = generator.get_state(), len(state.words) + 1 - state.used
    normal = 0.0, sum(state.spare), 0.0, len(state.spare)
    _LAYOUT.pack_into(data.numpy().data, 0, state.seed, left, 1, state.used, *state.words, *normal)
    return generator.set_state(data)
