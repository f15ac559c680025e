"""Opening a trace, and opening another for as long as the last one asks."""

import logging

import pytest
from tracing.core.recorded import fresh_trace

from exportsafe.errors import ExportError, Location
from exportsafe.tracing.core.settings import Restart
from exportsafe.tracing.core.trace import running
from exportsafe.tracing.driver import until_settled


def test_each_attempt_gets_the_hints_of_all_before_it(caplog):
    seen = []

    def attempt(hints):
        seen.append(set(hints.unrolled))
        for loop in ("outer", "inner"):
            if loop not in hints.unrolled:
                hints.unrolled.add(loop)
                raise Restart(f"the {loop} loop must be written out")
        return "graph"

    with caplog.at_level(logging.DEBUG, "exportsafe"):
        assert until_settled(attempt) == "graph"
    assert seen == [set(), {"outer"}, {"outer", "inner"}]
    assert "the outer loop must be written out" in caplog.text
    assert until_settled(lambda hints: hints.unrolled) == set()


def test_it_gives_up_with_the_last_reason_and_the_line():
    reasons, location = [], Location("model.py", 7)

    def attempt(hints):
        reasons.append(f"obstacle {len(reasons)} stands")
        raise Restart(reasons[-1])

    with pytest.raises(ExportError) as caught:
        until_settled(attempt, location)
    assert caught.value.cause.startswith(f"{len(reasons)} traces")
    assert caught.value.cause.endswith(reasons[-1])
    assert caught.value.location == location


def test_an_error_is_not_retried():
    attempts = []

    def attempt(hints):
        attempts.append(hints)
        raise ExportError("no way")

    with pytest.raises(ExportError, match="no way"):
        until_settled(attempt)
    assert len(attempts) == 1


def test_a_restart_undoes_what_its_trace_changed():
    history = ["before"]

    def attempt(hints):
        with fresh_trace() as trace:
            trace.journal.touch_items(history)
            history.append("traced")
            if not hints.follows_weights:
                hints.follows_weights = True
                raise Restart("autograd must follow the weights")
            return list(history)

    assert until_settled(attempt) == ["before", "traced"]
    assert history == ["before"] and running() is None
