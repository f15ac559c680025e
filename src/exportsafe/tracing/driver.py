"""Opens a trace, and opens a fresh one for as long as the last one asks for that."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import sympy
import torch

from exportsafe.compat import dispatch, shapes
from exportsafe.errors import ExportError, Location
from exportsafe.tracing.aten.dispatch import Operators
from exportsafe.tracing.control.size_oracle import SizeOracle
from exportsafe.tracing.core.parts import Frontend, TorchHooks
from exportsafe.tracing.core.settings import Hints, Restart, Settings
from exportsafe.tracing.core.trace import Trace
from exportsafe.tracing.functions.mode import Functions

T = TypeVar("T")
_MOST_ATTEMPTS = 200
_logger = logging.getLogger("exportsafe")


class NoModel(Frontend):
    """For code that is written for the tracer, as rules are, and has no model around it."""

    def __init__(self) -> None:
        self.names = {}

    def line(self) -> None:
        return None

    def convert(self, function: Any) -> Any:
        return function

    def settle(self, condition: sympy.Basic) -> None:
        return None

    def before_change(self, container: object) -> None:
        pass


def _attach(trace: Trace) -> TorchHooks:
    shape_env = shapes.OracleShapeEnv(SizeOracle(trace))
    return TorchHooks(Functions(trace), Operators(trace), shape_env, dispatch.FakeTensors(shape_env))


@contextlib.contextmanager
def tracing(settings: Settings, hints: Hints, frontend: Frontend) -> Iterator[Trace]:
    """Inside, torch calls on this thread are recorded. What they change in Python objects is undone."""
    trace = Trace(settings, hints, frontend, _attach)
    with trace.running():
        try:
            # Autograd would run a GPU's backward pass on a thread that is not being traced.
            with (
                torch.autograd.set_multithreading_enabled(False),
                dispatch.autograd_dispatch(False),
                trace.active(),
            ):
                yield trace
        finally:
            trace.journal.rollback(trace.journal.marks[0])
            # torch's caches keep the environment, and must not keep the model.
            del trace.hooks.shape_env.oracle


def until_settled(attempt: Callable[[Hints], T], location: Location | None = None) -> T:
    """Calls `attempt` again after each `Restart`, with the hints that have gathered."""
    hints = Hints()
    for _ in range(_MOST_ATTEMPTS):
        try:
            return attempt(hints)
        except Restart as restart:
            reason = str(restart)
            _logger.debug("tracing again: %s", reason)
    cause = f"{_MOST_ATTEMPTS} traces did not settle on one graph; the last one found that {reason}"
    raise ExportError(cause, location=location)
