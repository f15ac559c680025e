"""Arithmetic on run-time numbers gives in the graph what it gives in Python."""

import torch
from hypothesis import assume, given, settings
from tracing.core.formulas import POINTS, SYMBOLS, conditions, integers, symbolic, value_at
from tracing.core.recorded import fresh_trace, runnable

from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.program import Meta
from exportsafe.tracing.core.trace import unwrap


@settings(max_examples=60)
@given(integers(3) | conditions(2))
def test_a_formula_is_computed_as_in_python(text):
    points = [point for point in POINTS[::5] if value_at(text, point) is not None]
    assume(points)
    with fresh_trace() as trace:
        inputs = [trace.new_value(Meta(torch.int64)) for _ in SYMBOLS]
        symbols = {
            name: unwrap(scalars.to_number(trace, value, 0 if symbol.is_nonnegative else -7))
            for (name, symbol), value in zip(SYMBOLS.items(), inputs, strict=True)
        }
        result = scalars.to_value(trace, symbolic(text, symbols))
    run = runnable(trace, inputs, [result])
    for point in points:
        assert run(*point.values())[0].item() == value_at(text, point), point
