"""Tracing something that has an alternative if it fails."""

from collections.abc import Callable
from typing import Any

from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core.trace import current


def attempt(run: Callable[[], Any], accept: Callable[[Any], bool] = lambda result: True) -> tuple[bool, Any]:
    """(True, the result); or else (False, the error or the rejected result), with no trace of it left."""
    trace = current()
    start, log = trace.checkpoint(), trace.log.copy()
    with trace.journal.watching(start.mark):
        try:
            outcome = join(run, final=True)
            if accept(outcome):
                return True, outcome
        except Exception as error:
            outcome = error
        trace.rollback(start)
    trace.log = log
    return False, outcome
