"""`sum`, `max`, `any` and the like, over items that are symbolic or of run-time number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.python.values import sequences
from exportsafe.capture.python.values.conditions import any_of, not_, truth
from exportsafe.capture.python.values.numbers import NUMBERS, extreme, plain
from exportsafe.tracing import primitives
from exportsafe.tracing.control.paths import fork, join, require
from exportsafe.tracing.control.segments import Segment, has_segment, length_of, refuse_segment
from exportsafe.tracing.core.trace import SYMBOLIC, current
from exportsafe.tracing.functions.lists import build_tensor, computed, item_at, map_items


def _fold_segment(segment: Segment, total: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """The first step stands before the Loop, since it often changes the type: 0 + tensor."""
    if not fork(segment.length > 0, usual=True):
        return total
    first = combine(total, segment.item(0))
    return primitives.for_loop(
        segment.length - 1, lambda i, so_far: (combine(so_far, segment.item(i + 1)),), [first]
    )[0]


def fold(iterable: Any, total: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for part in sequences.parts(iterable):
        if isinstance(part, Segment):
            total = join(lambda segment=part, start=total: _fold_segment(segment, start, combine))  # type: ignore[misc]
        else:
            total = combine(total, part)
    return total


def _search(iterable: Any, wanted: bool) -> Any:
    """Whether any item's truth is `wanted`. A generator is advanced no further than Python would."""
    if isinstance(iterable, torch.Tensor) and iterable.ndim == 1:
        return truth((iterable.bool() == wanted).any())

    def step(found: Any, item: Any) -> Any:
        return any_of(lambda: found, lambda: truth(item) if wanted else not_(item))

    found = False
    for part in sequences.parts(iterable):
        if (found := fold([part], found, step)) is True:
            break
    return found


def any_(iterable: Any) -> Any:
    return _search(iterable, True)


def all_(iterable: Any) -> Any:
    return not_(_search(iterable, False))


def _order(items: list[Any], key: Callable[[Any], Any], descending: bool) -> torch.Tensor:
    """The positions in a stable sort. A key is a number, or a tuple of them."""

    def score(index: Any) -> list[Any]:
        found = key(item_at(items, index))
        parts = list(map(plain, found if isinstance(found, (tuple, list)) else [found]))
        if not all(isinstance(part, NUMBERS) for part in parts):
            refuse_segment("ordering by anything but numbers in")
        return parts

    scores = build_tensor(computed(length_of(items), score), torch.float64)
    order = torch.arange(scores.shape[0])
    for column in reversed(scores.unbind(1)):
        order = order[column[order].sort(descending=descending, stable=True).indices]
    return order


def sorted_(
    iterable: Any, *, key: Any = None, reverse: bool = False, call: Callable[[Any], Any]
) -> list[Any]:
    items = list(sequences.parts(iterable))
    if not has_segment(items):
        return current().journal.born(sorted(items, key=key and call(key), reverse=reverse))

    def ordered() -> list[Any]:
        if not fork(length_of(items) > 0):
            return []
        order = _order(items, call(key) if key else lambda item: item, reverse)
        return computed(length_of(items), lambda i: item_at(items, _position(order, i)))

    return current().journal.born(join(ordered))


def _position(order: torch.Tensor, index: Any) -> Any:
    position = order[index].item()
    primitives.assume(position >= 0)
    return position


def groups(items: list[Any], key: Callable[[Any], Any] | None) -> list[Any]:
    """`itertools.groupby`, with each group as a list."""
    keys = map_items(items, key) if key else items
    count = length_of(items)

    def opens(index: Any) -> Any:
        return any_of(lambda: index == 0, lambda: truth(item_at(keys, index) != item_at(keys, index - 1)))

    starts = build_tensor([*computed(count, opens), True], torch.int64).nonzero()[:, 0]

    def group(index: Any) -> tuple[Any, list[Any]]:
        start, stop = _position(starts, index), _position(starts, index + 1)
        return item_at(keys, start), sequences.take_slice(items, slice(start, stop))

    primitives.assume(starts.shape[0] >= 1)
    return computed(starts.shape[0] - 1, group)


def matches(items: list[Any], wanted: Any) -> torch.Tensor:
    """Which items equal `wanted`, for `index` and `count`."""
    return build_tensor(computed(length_of(items), lambda i: truth(item_at(items, i) == wanted)), torch.int64)


def extremum(largest: bool, call: Callable[[Any], Any]) -> Callable[..., Any]:
    def find(*args: Any, key: Any = None, **default: Any) -> Any:
        if (
            len(args) == 1
            and isinstance(args[0], torch.Tensor)
            and args[0].ndim == 1
            and key is None
            and not default
        ):
            return args[0].max() if largest else args[0].min()
        iterable = sequences.for_native_use(args[0]) if len(args) == 1 and not has_segment(args) else args
        if key is not None and not sequences.is_dynamic(iterable):
            return (max if largest else min)(sequences.parts(iterable), key=call(key), **default)
        items = list(sequences.parts(iterable))
        if default and not fork(length_of(items) > 0):
            return default["default"]
        if key is not None:
            return item_at(items, _position(_order(items, call(key), largest), 0))
        if not any(isinstance(x, (*SYMBOLIC, Segment, torch.Tensor)) for x in items):
            return (max if largest else min)(items)
        require(length_of(items) > 0, "the sequence is empty", ValueError)
        return fold(
            items if has_segment(items) else items[1:], item_at(items, 0), lambda a, b: extreme(largest, a, b)
        )

    return find
