"""Snapshots of Python values at the end of a path, which outlive the path's state."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from exportsafe.compat import functorch
from exportsafe.tracing.facts import ANY, Bounds
from exportsafe.tracing.journal import Contents, Marker
from exportsafe.tracing.program import Value
from exportsafe.tracing.runs import Run
from exportsafe.tracing.slots import Mismatch
from exportsafe.tracing.tensors import Cell, Clobbered, cell_of, value_of
from exportsafe.tracing.trace import SYMBOLIC, Trace, kind_of

_DEEPEST = 24
_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType, functools.partial)
_OPAQUE = (*_CODE, torch.nn.Module, enum.Enum, Marker, collections.deque, set)


@dataclass(eq=False)
class Frozen:
    """A value that is compared by identity, or by equality if it is plain."""

    source: Any


@dataclass(eq=False)
class FrozenTensor(Frozen):
    value: Value
    cell: Cell
    shape: tuple[Any, ...]
    filled: tuple[bool, ...]  # which sizes are at least 1


@dataclass(eq=False)
class FrozenClobbered(Frozen):
    clobbered: Clobbered


@dataclass(eq=False)
class FrozenNumber(Frozen):
    kind: type
    expression: Any
    bounds: Bounds


@dataclass(eq=False)
class FrozenRun(Frozen):
    stored: Any


@dataclass(eq=False)
class FrozenContainer(Frozen):
    items: list[Frozen] | dict[Any, Frozen] | None
    attributes: dict[str, Frozen]

    def parts(self) -> list[Frozen]:
        items = self.items.values() if isinstance(self.items, dict) else self.items or ()
        return [*items, *self.attributes.values()]

    def form(self) -> tuple[Any, ...]:
        keys = tuple(self.items) if isinstance(self.items, dict) else len(self.items or ())
        return type(self.source), keys, tuple(self.attributes)

    def rebuild(self, parts: list[Any]) -> Any:
        """A new container like this one. `parts` may be longer or shorter if it is a sequence."""
        cls = type(self.source)
        items, attributes = (
            parts[: len(parts) - len(self.attributes)],
            parts[len(parts) - len(self.attributes) :],
        )
        if cls is slice:
            return slice(*items)
        if isinstance(self.source, tuple):
            return cls._make(items) if hasattr(cls, "_make") else cls(items)
        new = cls.__new__(cls)  # type: ignore[call-overload]
        if isinstance(new, collections.defaultdict):
            new.default_factory = self.source.default_factory
        if self.items is not None:
            Contents(new, 0).set(
                dict(zip(self.items, items, strict=True)) if isinstance(new, dict) else items
            )
        if attributes:
            vars(new).update(zip(self.attributes, attributes, strict=True))
        return new


def freeze_value(trace: Trace, source: Any, value: Value, cell: Cell) -> FrozenTensor:
    shape = tuple(trace.facts.simplify(size) for size in value.meta.shape)
    filled = tuple(trace.facts.bounds(size)[0] >= 1 for size in shape)
    return FrozenTensor(source, value, cell, shape, filled)


def _freeze_number(trace: Trace, number: Any) -> FrozenNumber:
    kind, expression = kind_of(number), trace.size(number)
    if kind is bool and (known := trace.facts.decide(expression)) is not None:
        expression = known
    if isinstance(expression, sympy.Float):
        expression = float(expression)
    return FrozenNumber(number, kind, expression, trace.facts.bounds(expression) if kind is int else ANY)


def freeze(trace: Trace, thing: Any, since: int, depth: int = 0) -> Frozen:
    """`since` is the clock before which an object is known by its identity alone."""
    if isinstance(thing, torch.Tensor):
        if functorch.is_wrapped(thing):  # the paths then meet outside the transform
            raise Mismatch("a tensor inside vmap or another transform differs between paths")
        cell = cell_of(thing)
        if isinstance(cell.value, Clobbered):
            return FrozenClobbered(thing, cell.value)
        return freeze_value(trace, thing, value_of(thing), cell)
    if isinstance(thing, SYMBOLIC) or type(thing) in (bool, int, float):
        return _freeze_number(trace, thing)
    if isinstance(thing, Run):
        return FrozenRun(thing, thing.stored())
    if isinstance(thing, slice):
        bounds = thing.start, thing.stop, thing.step
        return FrozenContainer(thing, [freeze(trace, bound, since, depth + 1) for bound in bounds], {})
    if isinstance(thing, _OPAQUE) or depth > _DEEPEST:
        return Frozen(thing)
    is_record = dataclasses.is_dataclass(thing) or isinstance(thing, (Mapping, list, tuple))
    if not (is_record or (trace.journal.birth(thing) >= since and hasattr(thing, "__dict__"))):
        return Frozen(thing)
    items: list[Frozen] | dict[Any, Frozen] | None = None
    if isinstance(thing, dict):
        items = {key: freeze(trace, item, since, depth + 1) for key, item in Contents(thing, 0).get().items()}
    elif isinstance(thing, (list, tuple)):
        items = [freeze(trace, item, since, depth + 1) for item in thing]
    elif not hasattr(thing, "__dict__"):
        return Frozen(thing)
    attributes = getattr(thing, "__dict__", {})
    return FrozenContainer(
        thing, items, {k: freeze(trace, v, since, depth + 1) for k, v in attributes.items()}
    )


def leaves(frozen: Frozen) -> Iterator[FrozenTensor | FrozenNumber]:
    if isinstance(frozen, (FrozenTensor, FrozenNumber)):
        yield frozen
    elif isinstance(frozen, FrozenContainer):
        for part in frozen.parts():
            yield from leaves(part)


def skeleton(frozen: Frozen) -> Any:
    """Equal for values that differ only in their tensors and numbers."""
    if isinstance(frozen, (FrozenTensor, FrozenNumber)):
        return type(frozen)
    if isinstance(frozen, FrozenContainer):
        return frozen.form(), tuple(skeleton(part) for part in frozen.parts())
    return frozen.source if isinstance(frozen.source, str) else id(frozen.source)


def changeable(frozen: Frozen) -> Iterator[Any]:
    """The lists, dicts and objects in it, and the runs that stand for such."""
    if isinstance(frozen, FrozenRun) and any(True for _ in changeable(frozen.stored.example)):
        yield from (frozen.source, frozen.stored)
    elif isinstance(frozen, FrozenContainer):
        if not isinstance(frozen.source, (tuple, slice)):
            yield frozen.source
        for part in frozen.parts():
            yield from changeable(part)


def refill(frozen: Frozen, new_leaves: Iterator[Any], made: list[Any]) -> Any:
    """Adds each new container to `made`."""
    if isinstance(frozen, (FrozenTensor, FrozenNumber)):
        return next(new_leaves)
    if isinstance(frozen, FrozenContainer):
        made.append(frozen.rebuild([refill(part, new_leaves, made) for part in frozen.parts()]))
        return made[-1]
    return frozen.source


def describe(frozen: Frozen) -> str:
    if isinstance(frozen, FrozenTensor):
        return f"a {str(frozen.value.meta.dtype).removeprefix('torch.')} tensor of rank {len(frozen.shape)}"
    if isinstance(frozen, FrozenNumber):
        return f"a Python {frozen.kind.__name__}"
    if isinstance(frozen, FrozenContainer) and frozen.items is not None:
        content = (
            f"keys {list(frozen.items)}" if isinstance(frozen.items, dict) else f"{len(frozen.items)} items"
        )
        return f"a {type(frozen.source).__name__} with {content}"
    if frozen.source is None or isinstance(frozen.source, (str, Marker)):
        return repr(frozen.source)
    return f"a {type(frozen.source).__name__} object"
