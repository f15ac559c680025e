"""Tracing something that has an alternative if it fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core.trace import current


def attempt(run: Callable[[], Any], accept: Callable[[Any], bool] = lambda result: True) -> tuple[bool, Any]:
    """(True, the result); or else (False, the error or the rejected result), with no trace of it left."""
    trace = current()
    start, applied, notes = trace.checkpoint(), dict(trace.applied), dict(trace.notes)
    with trace.journal.watching(start.mark):
        try:
            outcome = join(run, final=True)
            if accept(outcome):
                return True, outcome
        except Exception as error:
            outcome = error
        trace.rollback(start)
    trace.applied, trace.notes = applied, notes
    return False, outcome
