"""Which lists, dicts and objects may be one object in eager Python, though the trace holds several.

A merge builds a new container for those that its paths end with, and a list of run-time length hands out
copies of its items. That is exact until one of them is changed while the model can still see another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Alias:
    thing: Any
    origins: set[int]
    family: object = None  # the merge, or the read of an item, that made it
    paths: Sequence[Alias | None] = ()  # what it is on each path of that merge
    retry: Callable[[], None] | None = None  # traces again, keeping those paths apart
    put_back: Callable[[], Any] | None = None  # makes it a real item of its list, and gives that list

    def may_be(self, other: Alias) -> bool:
        if self.family is None or self.family is not other.family or self is other:
            return not self.origins.isdisjoint(other.origins)
        return any(a and b and a.may_be(b) for a, b in zip(self.paths, other.paths, strict=True))


class Aliasing:
    def __init__(self) -> None:
        self._records: dict[int, Alias] = {}

    def of(self, thing: object) -> Alias | None:
        return self._records.get(id(thing))

    def _record(self, thing: object) -> Alias:
        return self._records.setdefault(id(thing), Alias(thing, {id(thing)}))

    def derive(self, copy: Any, sources: Iterable[Any], family: object = None) -> Alias:
        alias = self._record(copy)
        alias.origins.update(*(self._record(source).origins for source in sources))
        alias.family = family
        return alias

    def merge(self, copy: Any, paths: Sequence[Any], family: object, retry: Callable[[], None]) -> None:
        """`paths` has None where the value is never read."""
        alias = self.derive(copy, (source for source in paths if source is not None), family)
        alias.paths, alias.retry = [self.of(source) for source in paths], retry
