"""Guards each change to a container that the trace has copied. See `tracing.kinship`."""

from __future__ import annotations

import gc
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from exportsafe.capture.conversion import is_converted
from exportsafe.capture.python import sequences
from exportsafe.errors import ExportError
from exportsafe.tracing.journal import same_items
from exportsafe.tracing.lists import ComputedRun
from exportsafe.tracing.paths import fork, join
from exportsafe.tracing.runs import Run, length_of
from exportsafe.tracing.trace import SYMBOLIC, current

_ENDS = (ModuleType, type, CodeType, FrameType, torch.Tensor, *SYMBOLIC)


def reachable(roots: Iterable[Any], barred: Any = None) -> Iterator[Any]:
    """What the model's code can get at from these objects, other than through `barred` or a global."""
    seen, waiting = {id(barred)}, list(roots)
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        is_ours = str(type(thing).__module__).startswith(("exportsafe.tracing", "exportsafe.capture"))
        if is_ours and not isinstance(thing, (Run, list, torch.Tensor)):
            continue
        yield thing
        if isinstance(thing, ComputedRun):
            waiting.append(thing.item)
        elif isinstance(thing, FunctionType):
            waiting += [*(thing.__closure__ or ()), *(thing.__defaults__ or ())]
        elif not isinstance(thing, (*_ENDS, Run)):
            waiting += gc.get_referents(thing)


def _variables() -> Iterator[Any]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_converted(frame.f_code):
            yield from frame.f_locals.values()
            named = (frame.f_globals.get(name) for name in frame.f_code.co_names)
            yield from (thing for thing in named if isinstance(thing, (list, dict)))


def before_change(container: Any) -> None:
    kinship = current().kinship
    kin = kinship.of(container)
    if kin is None:
        return
    home = kin.put_back() if kin.put_back else None
    for thing in reachable(_variables(), barred=home):
        other = kinship.of(thing)
        if other is not None and other is not kin and kin.may_be(other):
            for retry in filter(None, (kin.retry, other.retry)):
                retry()
            raise ExportError(
                f"this changes a {type(container).__name__} that, depending on the input, is also held by "
                "another name or list",
                "build a new one and assign it, as in items[i] = {**items[i], 'key': value}",
                "growing-list",
            )


def note_home(item: Any, items: Any, index: Any) -> None:
    """`item` is `items[index]`, and a copy if that lies in a run. A change to it must reach the list."""
    kinship = current().kinship
    if kinship.of(item) is None and not isinstance(item, tuple):
        return
    snapshot = list(items)

    def put_back() -> Any:
        if any(part is item for part in items):
            return items
        if not same_items(items, snapshot):
            return None
        position = join(lambda: index + length_of(snapshot) if fork(index < 0) else index)
        before, after = (
            sequences.take_slice(snapshot, part) for part in (slice(position), slice(position + 1, None))
        )
        sequences.refill(items, [*before, item, *after])
        return items

    if not any(part is item for part in snapshot):
        for kin in filter(None, map(kinship.of, reachable([item]))):
            if kin.family is not None:
                kin.put_back = put_back
