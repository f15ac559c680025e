"""Opens a trace: from here on, torch calls on this thread are recorded instead of run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from exportsafe.compat import dispatch, shapes
from exportsafe.tracing.aten.dispatch import Operators
from exportsafe.tracing.control.size_oracle import SizeOracle
from exportsafe.tracing.core.trace import Hints, Settings, Trace
from exportsafe.tracing.functions.mode import Functions


@contextlib.contextmanager
def tracing(settings: Settings, hints: Hints) -> Iterator[Trace]:
    """Whatever the traced code changed in Python objects is undone at the end."""
    trace = Trace(settings, hints)
    trace.env = shapes.OracleShapeEnv(SizeOracle(trace))
    trace.fakes = dispatch.FakeTensors(trace.env)
    functions, operators = Functions(trace), Operators(trace)
    trace.functions = functions
    trace.active = lambda: dispatch.Entered(functions, operators)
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
            trace.env.oracle = None  # torch's caches keep the environment, and must not keep the model
