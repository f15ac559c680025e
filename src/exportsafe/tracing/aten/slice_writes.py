"""Values that were written stretch by stretch along one axis.

A read goes to the stretch itself, so that the half-written tensors in between are never computed.
"""

import bisect
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from exportsafe.tracing.core.program import Value
from exportsafe.tracing.core.trace import current

_MOST_PARTS = 512  # each write costs time in proportion, so a longer series starts afresh


@dataclass(frozen=True)
class WrittenSlice:
    start: int
    stop: int
    value: Value
    recipe: Any = None  # a list of the steps that make it of the base's same stretch, if they are known


@dataclass(frozen=True)
class SliceWrites:
    """`base`, with the parts in place of its own elements. They are in order and do not overlap."""

    base: Value
    dim: int
    parts: tuple[WrittenSlice, ...] = ()

    def overlapping(self, start: int, stop: int) -> slice:
        first = bisect.bisect_right(self.parts, start, key=attrgetter("stop"))
        return slice(first, bisect.bisect_left(self.parts, stop, first, key=attrgetter("start")))


def remember(value: Value, whole: SliceWrites) -> None:
    if value.id != whole.base.id and all(value.id != part.value.id for part in whole.parts):
        current().remember(("pieces", value.id, whole.dim), whole)


def _recall(value: Value, dim: int) -> SliceWrites:
    return current().memo.get(("pieces", value.id, dim)) or SliceWrites(value, dim)


def locate(value: Value, dim: int, start: int, stop: int) -> tuple[Value, int]:
    """The value that holds this stretch, and the position at which that value starts."""
    whole = _recall(value, dim)
    met = whole.parts[whole.overlapping(start, stop)]
    if not met:
        return whole.base, 0
    return (met[0].value, met[0].start) if met[0].start <= start and stop <= met[0].stop else (value, 0)


def overwritten(value: Value, dim: int, part: WrittenSlice) -> SliceWrites:
    whole = _recall(value, dim)
    where = whole.overlapping(part.start, part.stop)
    met = whole.parts[where]
    if len(whole.parts) >= _MOST_PARTS or any((p.start, p.stop) != (part.start, part.stop) for p in met):
        return SliceWrites(value, dim, (part,))
    if met and part.recipe is not None:
        part = dataclasses.replace(part, recipe=met[0].recipe and met[0].recipe + part.recipe)
    return SliceWrites(whole.base, dim, (*whole.parts[: where.start], part, *whole.parts[where.stop :]))


def join(whole: SliceWrites, cut: Callable[[Value, int, int, int], Value]) -> Value:
    """One Concat of the parts and of what `cut(base, dim, start, stop)` gives for the gaps."""
    values, position, size = [], 0, whole.base.meta.shape[whole.dim]
    for part in (*whole.parts, WrittenSlice(size, size, whole.base)):
        if position < part.start:
            key = "gap", whole.base.id, whole.dim, position, part.start
            if key not in current().memo:
                current().remember(key, cut(whole.base, whole.dim, position, part.start))
            values.append(current().memo[key])
        values.append(part.value)
        position = part.stop
    return current().record("Concat", values[:-1], {"axis": whole.dim}, [whole.base.meta.dense()])[0]
