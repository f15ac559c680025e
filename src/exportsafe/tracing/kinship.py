"""Which lists, dicts and objects may be one object in eager Python, though the trace holds several.

A merge builds a new container for those that its paths end with, and a list of run-time length hands out
copies of its items. That is exact until one of them is changed while the model can still see another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Kin:
    thing: Any
    origins: set[int]
    family: object = None  # the merge, or the read of an item, that made it
    paths: Sequence[Kin | None] = ()  # what it is on each path of that merge
    retry: Callable[[], None] | None = None  # traces again, keeping those paths apart
    put_back: Callable[[], Any] | None = None  # makes it a real item of its list, and gives that list

    def may_be(self, other: Kin) -> bool:
        if self.family is None or self.family is not other.family or self is other:
            return not self.origins.isdisjoint(other.origins)
        return any(a and b and a.may_be(b) for a, b in zip(self.paths, other.paths, strict=True))


class Kinship:
    def __init__(self) -> None:
        self._records: dict[int, Kin] = {}

    def of(self, thing: Any) -> Kin | None:
        return self._records.get(id(thing))

    def _record(self, thing: Any) -> Kin:
        return self._records.setdefault(id(thing), Kin(thing, {id(thing)}))

    def derive(self, copy: Any, sources: Iterable[Any], family: object = None) -> Kin:
        kin = self._record(copy)
        kin.origins.update(*(self._record(source).origins for source in sources))
        kin.family = family
        return kin

    def merge(self, copy: Any, paths: Sequence[Any], family: object, retry: Callable[[], None]) -> None:
        """`paths` has None where the value is never read."""
        kin = self.derive(copy, (source for source in paths if source is not None), family)
        kin.paths, kin.retry = [self.of(source) for source in paths], retry
