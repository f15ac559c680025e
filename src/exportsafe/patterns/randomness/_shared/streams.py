"""What a trace knows of each random generator. The real generators are never advanced or seeded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from exportsafe.compat import dispatch, generators
from exportsafe.patterns._shared.operands import as_constant
from exportsafe.patterns.randomness._shared import twister
from exportsafe.rules import ExportError, Integer, known_data
from exportsafe.tracing.core.journal import UNBOUND, Entry, Marker
from exportsafe.tracing.core.trace import current

PATTERN = "seeded-draws"
_REWOUND = Marker("a generator that was put back")


class Stream(NamedTuple):
    """A seeded generator. It is all tensors, so branches merge it and loops carry it."""

    window: Tensor
    spare: Tensor  # the normal number that was drawn ahead, if there is one
    seed: Tensor


@dataclass(eq=False)
class Bookmark:
    """The saved state of a generator that the model has not seeded."""

    passed: bool = False  # numbers were drawn since


def stream_of(generator: torch.Generator) -> Stream:
    """The present state of a real generator."""
    with dispatch.real_tensors():
        state = generators.read_state(generator)
        window = twister.moved(torch.tensor(state.words), state.used - 1)
        parts = window, torch.tensor(state.spare, dtype=torch.float64), torch.tensor(state.seed)
    return Stream(*map(as_constant, parts))


def seeded(seed: Any) -> Stream:
    if isinstance(seed, int):
        return stream_of(torch.Generator().manual_seed(seed))
    seed = torch.tensor(seed)
    return Stream(twister.first_window(seed), torch.zeros(0, dtype=torch.float64), seed)


class Source(Entry):
    """The place of one generator's state: a Stream once the model has seeded it."""

    name = "the state of a random generator"

    def __init__(self, generator: torch.Generator | None = None) -> None:
        trace = current()
        key = "generator", generators.identity(generator or torch.default_generator)
        # Born with the trace at the earliest, so that it is not taken for an attribute of the model.
        super().__init__(trace.memo, key, max(trace.journal.birth(trace.memo.get(("owner", key))), 1))

    @classmethod
    def of_new(cls, generator: torch.Generator) -> Source:
        trace = current()
        trace.memo["owner", cls(generator).entry] = trace.journal.born(generator)
        return cls(generator)

    @property
    def is_seeded(self) -> bool:
        return isinstance(self.get(), Stream)

    def save(self) -> Stream | Bookmark:
        if self.is_seeded:
            return self.get()
        return self.bookmark(passed=self.get() is _REWOUND)

    def bookmark(self, passed: bool = False) -> Bookmark:
        bookmark = Bookmark(passed)
        self.table.setdefault(("bookmarks", self.entry), []).append(bookmark)
        return bookmark

    def restore(self, state: Stream | Bookmark) -> None:
        known = state if isinstance(state, Stream) else _REWOUND if state.passed else UNBOUND
        current().journal.set(self, known)

    def update(self, **parts: Tensor) -> None:
        self.restore(self.get()._replace(**parts))

    def words(self, count: Integer) -> Tensor:
        """The next random numbers of 32 bits."""
        words, window = twister.draw(self.get().window, count)
        self.update(window=window)
        return words

    def draw_now(self, draw: Callable[[torch.Generator], Tensor]) -> Tensor | None:
        """The result of a real draw, as a constant. None if the state depends on an input."""
        window, spare = known_data(self.get().window), known_data(self.get().spare)
        if window is None or spare is None:
            return None
        with dispatch.real_tensors():
            state = generators.TwisterState(0, window.tolist(), 1, spare.tolist())
            generator = generators.with_state(state)
            data = draw(generator).contiguous()
        after = stream_of(generator)
        self.update(window=after.window, spare=after.spare)
        return as_constant(data)


def before_free_draw() -> None:
    """Guards each of ONNX's own random operators, whose numbers follow no seed and never repeat."""
    source = Source()
    if source.is_seeded:
        raise ExportError(
            "the graph cannot give the numbers that torch draws here after the seed",
            "make this draw before torch.manual_seed, or seed a torch.Generator for the draws that need it",
            PATTERN,
        )
    if source.get() is _REWOUND:
        raise ExportError(
            "this draw repeats earlier numbers, because the generator's state was put back",
            "keep the tensor that was drawn and use it again, or call torch.manual_seed before both draws",
            PATTERN,
        )
    for bookmark in source.table.get(("bookmarks", source.entry), ()):
        bookmark.passed = True
