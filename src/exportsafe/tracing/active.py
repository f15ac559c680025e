"""What the helpers need of the tracer even when it is not loaded. Imports nothing of it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exportsafe.tracing.trace import Trace

# How to trace the torch operators that exportsafe defines.
OWN_OPERATORS: dict[Any, Callable[..., Any]] = {}
_thread = threading.local()


def running() -> Trace | None:
    return getattr(_thread, "trace", None)


@contextlib.contextmanager
def run_as(trace: Trace) -> Iterator[None]:
    outer, _thread.trace = running(), trace
    try:
        yield
    finally:
        _thread.trace = outer
