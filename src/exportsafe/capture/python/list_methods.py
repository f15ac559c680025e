"""The methods of a list or deque whose length is known only at run time."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

from exportsafe.capture.python import flow
from exportsafe.capture.python.values import reductions, sequences
from exportsafe.capture.python.values.numbers import plain
from exportsafe.tracing import primitives
from exportsafe.tracing.control.paths import require
from exportsafe.tracing.control.segments import has_segment, refuse_segment
from exportsafe.tracing.core.trace import current


def _find(items: list[Any], wanted: Any) -> Any:
    hits = reductions.matches(items, wanted)
    require(hits.any().item(), "the value is not in the list", ValueError)
    position = hits.argmax().item()
    primitives.assume(position >= 0)
    return position


def _before(items: list[Any], index: Any) -> list[Any]:
    return [] if primitives.known(index == 0) else sequences.take_slice(items, slice(index))


def _from(items: list[Any], index: Any) -> list[Any]:
    return items if primitives.known(index == 0) else sequences.take_slice(items, slice(index, None))


def _without(items: list[Any], index: Any) -> list[Any]:
    if primitives.known(index == -1):
        return _before(items, -1)
    position = index if primitives.known(index >= 0) else index % sequences.length(items)
    return [*_before(items, position), *_from(items, position + 1)]


def extend(container: Any, iterable: Any, method: str = "extend") -> None:
    """Adds each item before it asks for the next, since a generator may read the list."""
    base: Any = deque if isinstance(container, deque) else list

    def add(batch: list[Any]) -> None:
        current().journal.touch_items(container)
        if has_segment(container) or has_segment(batch):
            call(container, method, (batch,), {})
        else:
            getattr(base, method)(container, batch)

    if isinstance(iterable, Iterator):
        flow.each_part(iterable, lambda part: add([part]))
    else:
        add(list(sequences.parts(iterable)))


def call(container: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    items, result = list(container), None
    is_bounded = getattr(container, "maxlen", None) is not None
    match (method, *args):
        case ("index", wanted):
            return _find(items, wanted)
        case ("count", wanted):
            return reductions.matches(items, wanted).sum().item()
        case ("copy",):
            return current().journal.born(copy.copy(container))
        case ("clear",):
            items = []
        case ("append", item):
            items = [*items, item]
        case ("extend", more):
            items = [*items, *more]
        case ("appendleft", item):
            items = _before([item, *items], container.maxlen) if is_bounded else [item, *items]
        case ("insert", index, item) if not is_bounded:
            items = [*_before(items, plain(index)), item, *_from(items, plain(index))]
        case ("sort",):
            items = reductions.sorted_(items, **kwargs, call=current().frontend.convert)
        case ("reverse",):
            items = sequences.reversed_(items)
        case ("remove", wanted):
            items = _without(items, _find(items, wanted))
        case ("pop" | "popleft", *where):
            index = plain(where[0]) if where else -1 if method == "pop" else 0
            result, items = sequences.pick(items, index), _without(items, index)
        case _:
            refuse_segment(f"{method}() of")
    sequences.refill(container, items)
    return result
