"""Generator functions. One whose loop depends on a tensor runs to its end first, as a list is built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from exportsafe.capture.python.values.conditions import truth
from exportsafe.capture.python.values.sharing import reachable
from exportsafe.errors import ExportError, Location
from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core.journal import same_items
from exportsafe.tracing.core.settings import Restart
from exportsafe.tracing.core.tensors import Traced, cell_of, is_written_weight
from exportsafe.tracing.core.trace import current

_CURE = "write its loop where its items are used"


def is_listed(listing: FunctionType) -> bool:
    return listing.__code__ in current().hints.listed_generators


@contextlib.contextmanager
def listed_on_failure(listing: FunctionType) -> Iterator[None]:
    try:
        yield
    except ExportError:
        current().hints.listed_generators.add(listing.__code__)
        raise Restart("a generator must run to its end when it is called") from None


def plain_test(test: Any) -> bool:
    """The test of a `while` that yields, which can only stay a Python loop."""
    test = truth(test)
    if not isinstance(test, bool):
        raise ExportError("this generator's loop depends on a tensor", _CURE, "tensor-loop")
    return test


def listed(listing: FunctionType, *args: Any) -> Iterator[Any]:
    """The order of events differs from Python's, so nothing that the generator can read may change."""

    def snapshot() -> list[Any]:
        things = list(reachable([listing, *args]))
        written = [cell_of(x).value for x in things if isinstance(x, Traced) or is_written_weight(x)]
        return things + written

    def check() -> None:
        if not same_items(snapshot(), before):
            cause = "this generator loops on a tensor, and what it can read changes while it runs"
            code = listing.__code__
            raise ExportError(cause, _CURE, "tensor-loop", Location(code.co_filename, code.co_firstlineno))

    before = snapshot()
    items = join(lambda: listing(*args))
    check()
    for item in items:
        yield item
        check()
