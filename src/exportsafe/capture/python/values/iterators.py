"""`iter()` of a tensor or of a list of run-time length. Branches and loops carry its position."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from exportsafe.capture.python.values import sequences
from exportsafe.tracing.control.paths import fork, join, require
from exportsafe.tracing.control.segments import refuse_segment
from exportsafe.tracing.control.size_oracle import concrete
from exportsafe.tracing.core.journal import Box
from exportsafe.tracing.core.trace import current, unwrap
from exportsafe.tracing.primitives import is_static


class Cursor:
    __slots__ = ("items", "position")  # with no __dict__, a merge takes it for the object that it is

    def __init__(self, items: Any) -> None:
        self.items, self.position = items, Box(0, current().journal.clock, "an iterator's position")

    def _advance(self) -> Any:
        index = self.position.value
        current().journal.set(self.position, index + 1)
        return (
            self.items[index] if isinstance(self.items, torch.Tensor) else sequences.pick(self.items, index)
        )

    def _remaining(self) -> Any:
        if self.position.value is None:
            refuse_segment("going on after a loop over")
        return sequences.length(self.items) - self.position.value

    def _has_more(self) -> Any:
        return self._remaining() > 0

    def exportsafe_rest(self) -> Iterable[Any]:
        """For `sequences.parts`. A Loop over the rest may end early, so the position is then unknown."""
        if is_static(self._remaining()):
            return self
        rest = slice(self.position.value, None)
        current().journal.set(self.position, None)
        is_tensor = isinstance(self.items, torch.Tensor)
        return sequences.parts(self.items[rest] if is_tensor else sequences.take_slice(self.items, rest))

    def next(self, *default: Any) -> Any:
        if default:
            return join(lambda: self._advance() if fork(self._has_more()) else default[0])
        require(self._has_more(), "the iterator is empty", StopIteration)
        return self._advance()

    def __iter__(self) -> Iterator[Any]:
        """For Python's own consumers, which need the number of items."""
        return self

    def __next__(self) -> Any:
        if concrete(current(), unwrap(self._remaining())) <= 0:
            raise StopIteration
        return self._advance()


def iter_(*args: Any) -> Any:
    is_tensor = len(args) == 1 and isinstance(args[0], torch.Tensor) and args[0].ndim > 0
    if is_tensor or (len(args) == 1 and isinstance(args[0], (list, tuple)) and sequences.is_dynamic(args[0])):
        return current().journal.born(Cursor(args[0]))
    is_dynamic = len(args) == 1 and sequences.is_dynamic(args[0])
    return current().journal.born(sequences.fixed(args[0]) if is_dynamic else iter(*args))


def next_(iterator: Any, /, *default: Any) -> Any:
    return iterator.next(*default) if isinstance(iterator, Cursor) else sequences.first(iterator, *default)
