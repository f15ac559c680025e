"""A slot is one output of an If, or one carried value of a Loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.facts import ANY, Bounds, birth_of
from exportsafe.tracing.core.program import CPU, Expression, Meta, Value
from exportsafe.tracing.core.trace import Trace

Source = Callable[[], Value]


def exactly(number: Any) -> Hashable:
    """A key that tells 0.0 from -0.0, as `==` does not."""
    return number.hex() if isinstance(number, float) else number


class Mismatch(Exception):
    """The values on two paths have no common form."""


@dataclass(frozen=True)
class Varying:
    """A size that differs between paths. Sizes that vary alike share a number."""

    number: int
    filled: bool = False


@dataclass(eq=False)
class Slot:
    dtype: torch.dtype
    shape: tuple[Any, ...]
    sources: Sequence[Source | None]  # for each path; None where the value is never read
    device: torch.device = CPU
    sequence: bool = False
    any_rank: bool = False
    value: Value = None  # type: ignore[assignment]

    def source(self, trace: Trace, path: int) -> Value:
        make = self.sources[path]
        if make is not None:
            return make()
        if self.sequence:
            return empty_sequence(trace, self.dtype)
        return zeros(trace, self.dtype, [size if isinstance(size, int) else 0 for size in self.shape])


def zeros(trace: Trace, dtype: torch.dtype, shape: Sequence[Any]) -> Value:
    inputs = [scalars.literal(trace, 0, dtype), scalars.to_vector(trace, [*shape, *[2][: dtype.is_complex]])]
    return trace.record("Expand", inputs, {}, [Meta(dtype, tuple(shape))])[0]


def empty_sequence(trace: Trace, dtype: torch.dtype) -> Value:
    return trace.record("SequenceEmpty", [], {"dtype": dtype}, [Meta(dtype, sequence=True)])[0]


class Slots:
    """The slots of one If or Loop. `horizon` is the trace's counter where its paths part."""

    def __init__(self, trace: Trace, horizon: int, is_loop: bool) -> None:
        self.trace, self.horizon, self.is_loop = trace, horizon, is_loop
        self.all: list[Slot] = []
        self.signature: list[Hashable] = []  # a loop is settled when this stops changing
        self._varying: dict[Hashable, Varying] = {}

    def visible(self, expression: Expression) -> bool:
        symbols = expression.free_symbols if isinstance(expression, sympy.Basic) else ()
        return all(birth_of(symbol) <= self.horizon for symbol in symbols)

    def common(self, expressions: Sequence[Any]) -> bool:
        first = expressions[0]
        return self.visible(first) and all(
            type(x) is type(first) and exactly(x) == exactly(first) for x in expressions
        )

    def varying(self, key: Hashable, filled: bool = False) -> Varying:
        return self._varying.setdefault((key, filled), Varying(len(self._varying), filled))

    def add(self, slot: Slot) -> Slot:
        self.all.append(slot)
        self.signature.append((slot.dtype, slot.shape, slot.sequence))
        return slot

    def union(self, ranges: Sequence[Bounds]) -> Bounds:
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        if self.is_loop:  # a few iterations say nothing of an upper bound
            low, high = (min(low, 1), math.inf) if low >= 0 else ANY
        self.signature.append((low, high))
        return low, high

    def new_metas(self) -> list[Meta]:
        symbols: dict[Varying, sympy.Symbol] = {}

        def size(entry: Any) -> Any:
            if isinstance(entry, Varying) and entry not in symbols:
                symbols[entry] = self.trace.new_size()
                self.trace.facts.constrain(symbols[entry], int(entry.filled), math.inf)
            return symbols[entry] if isinstance(entry, Varying) else entry

        return [
            Meta(
                slot.dtype,
                tuple(map(size, slot.shape)),
                slot.device,
                sequence=slot.sequence,
                any_rank=slot.any_rank,
            )
            for slot in self.all
        ]

    def fill(self, values: Sequence[Value]) -> None:
        for slot, value in zip(self.all, values, strict=True):
            slot.value = value
