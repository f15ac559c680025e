"""What the helpers need of the tracer even when it is not loaded. Imports nothing of it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

# How to trace the torch operators that exportsafe defines.
OWN_OPERATORS: dict[Any, Callable[..., Any]] = {}
_thread = threading.local()


def active_trace() -> object:
    """`trace.running` is this, with its type."""
    return getattr(_thread, "trace", None)


@contextlib.contextmanager
def run_as(trace: object) -> Iterator[None]:
    outer, _thread.trace = active_trace(), trace
    try:
        yield
    finally:
        _thread.trace = outer
