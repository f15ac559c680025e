"""Answers torch's questions about symbolic sizes: by proof, by a branch or by a run-time check."""

from typing import Any

import sympy

from exportsafe.errors import ExportError
from exportsafe.tracing.control.paths import fork, require
from exportsafe.tracing.core.program import Expression
from exportsafe.tracing.core.trace import Trace

MOST_CHOICES = 16


class FixedSize(ExportError):
    """Python code needs the value of a run-time number. `inputs` are the input sizes that it comes from."""

    inputs: frozenset[sympy.Symbol] = frozenset()


def refuse_if_unrollable(trace: Trace, expression: Expression) -> None:
    """Makes the loop start over, written out, which is better than a branch for each index."""
    if not trace.symbols.unrollable.isdisjoint(getattr(expression, "free_symbols", ())):
        raise ExportError(
            "a loop's index is needed as a Python int", "loop over the list itself", "tensor-loop"
        )


def concrete(trace: Trace, expression: Expression) -> int | float:
    """The expression's value on this path. One with few possible values becomes a branch for each."""
    expression = trace.facts.simplify(expression)
    if not getattr(expression, "free_symbols", None):
        return expression
    refuse_if_unrollable(trace, expression)
    low, high = trace.facts.bounds(expression)
    if high - low < MOST_CHOICES:
        probe = trace.symbols.probe
        ask = fork if probe is None else lambda condition: probe.answer(condition, None)
        return next((n for n in range(int(low), int(high)) if ask(sympy.Eq(expression, n))), int(high))
    error = FixedSize(
        "this line needs a plain Python number, but the value is known only when the graph runs",
        "keep it a size or a tensor, or make the dimension that it comes from static",
        "symbolic-size",
    )
    sources = set(expression.free_symbols)
    while computed := sources & trace.symbols.derived.keys():
        sources = (sources - computed).union(*map(trace.symbols.derived.__getitem__, computed))
    if sources <= trace.symbols.examples.keys():
        error.inputs = frozenset(sources)
    raise error


class SizeOracle:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.bounds, self.constrain, self.new_symbol = (
            trace.facts.bounds,
            trace.facts.constrain,
            trace.new_symbol,
        )

    def prove(self, expression: Expression) -> Any:
        if isinstance(expression, sympy.Expr):
            value = sympy.sympify(self.trace.facts.simplify(expression))
            return None if value.free_symbols else value
        known = self.trace.facts.decide(expression)
        return None if known is None else sympy.sympify(known)

    def evaluate(self, expression: Expression, fallback: bool | None) -> Any:
        if (known := self.prove(expression)) is not None:
            return known
        if isinstance(expression, sympy.Expr):
            return sympy.sympify(concrete(self.trace, expression))
        if self.trace.symbols.probe is not None:
            return sympy.sympify(self.trace.symbols.probe.answer(expression, fallback))
        # torch gives a fallback only where either answer is right, or where it checks the answer next.
        return sympy.sympify(fork(expression) if fallback is None else fallback)

    def expect(self, condition: sympy.Basic) -> bool:
        if (known := self.trace.facts.decide(condition)) is not None:
            return known
        if self.trace.symbols.probe is not None:
            self.trace.symbols.probe.expect(condition)
        else:
            require(condition, "a size does not meet what the model requires of it")
        return True
