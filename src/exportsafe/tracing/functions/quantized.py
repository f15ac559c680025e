"""Which traced tensors are quantized in eager, and the detour that calls on them take.

The graph holds such a tensor as the float32 values that it stands for, so views, writes, branches and
loops need nothing new. Its scale and zero point are noted for its cell.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from exportsafe.errors import ExportError
from exportsafe.tracing.aten.rules import apply_rules
from exportsafe.tracing.control.paths import join
from exportsafe.tracing.control.stored_segments import StoredSegment
from exportsafe.tracing.core.cells import Cell
from exportsafe.tracing.core.program import argument_leaves
from exportsafe.tracing.core.tensors import Traced, cell_of
from exportsafe.tracing.core.trace import Trace, current

_ATTRIBUTES_THAT_DIFFER = ("dtype", "is_quantized", "itemsize", "data")


@dataclass
class Quantization:
    """What one trace knows of its quantized tensors."""

    grids: dict[Cell, Any] = field(default_factory=dict)
    as_floats: bool = False  # a rule is running that has taken care of the grids
    has_wide_activations: bool = False  # some use more than 7 bits


def quantization() -> Quantization:
    memo = current().memo  # past the journal: a cell is made on one path, and keeps its grid
    if Quantization not in memo:
        memo[Quantization] = Quantization()
    return memo[Quantization]


@contextlib.contextmanager
def as_floats() -> Iterator[None]:
    """Inside, torch's functions take a quantized tensor for the float32 values that it stands for."""
    state = quantization()
    outer, state.as_floats = state.as_floats, True
    try:
        yield
    finally:
        state.as_floats = outer


def storage_of(thing: object) -> Cell | None:
    """The cell of a tensor, or the one that stands for the items of a list of run-time length."""
    if isinstance(thing, StoredSegment):
        return thing.witness
    return cell_of(thing) if isinstance(thing, Traced) else None


def is_quantized_weight(thing: object) -> bool:
    return isinstance(thing, torch.Tensor) and not isinstance(thing, Traced) and thing.is_quantized


def is_quantized(thing: object) -> bool:
    """Whether it is on any path."""
    cell = storage_of(thing)
    if cell is None:
        return is_quantized_weight(thing)
    return not quantization().grids.keys().isdisjoint(cell.origins)


def name_of(function: Any) -> str:
    """The same for a function, a method, an attribute, an operator and their in-place forms."""
    if getattr(function, "__name__", "") == "__get__":
        function = function.__self__
    return getattr(function, "__name__", "").partition(".")[0].strip("_")


def is_involved(trace: Trace, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    state = trace.memo.get(Quantization)
    if state is not None and state.as_floats:
        return False
    if getattr(function, "__name__", "") == "__get__" and name_of(function) not in _ATTRIBUTES_THAT_DIFFER:
        return False
    if state is None:
        return any(map(is_quantized_weight, args))
    return any(map(is_quantized, argument_leaves((args, kwargs))))


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Hands a call with a quantized argument to the rules that intercept this very function."""
    trace = current()
    rules = trace.settings.rules.functions.get(call)
    if not rules:
        raise ExportError(
            "this line needs a pattern that is switched off", "switch it on", "quantized-tensor"
        )
    with trace.active():
        return join(
            lambda: apply_rules(trace, rules, function, (function, args, kwargs), {}, as_given=True),
            rigid=True,
        )
