"""Dicts and sets whose keys hold run-time numbers."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.capture.python.conditions import all_of
from exportsafe.capture.python.numbers import NUMBERS, arithmetic
from exportsafe.tracing.oracle import refuse_if_unrollable
from exportsafe.tracing.paths import fork, require
from exportsafe.tracing.trace import SYMBOLIC, current, kind_of, unwrap


@dataclass(frozen=True)
class SymbolicKey:
    """Stands in a dict for a symbolic number, which cannot be hashed."""

    expression: Any
    kind: type

    def __repr__(self) -> str:
        return f"<run-time {self.kind.__name__}>"


def is_symbolic(key: Any) -> bool:
    return isinstance(key, SYMBOLIC) or (isinstance(key, tuple) and any(map(is_symbolic, key)))


def hashable(key: Any) -> Any:
    if isinstance(key, SYMBOLIC):
        return SymbolicKey(unwrap(key), kind_of(key))
    return tuple(map(hashable, key)) if is_symbolic(key) else key


def _matches(stored: Any, key: Any) -> Any:
    if isinstance(stored, SymbolicKey):
        stored = current().wrap(stored.expression, stored.kind)
    if isinstance(stored, tuple) and isinstance(key, tuple):
        pairs = zip(stored, key, strict=True)
        return len(stored) == len(key) and all_of(
            lambda: True, *(lambda p=pair: _matches(*p) for pair in pairs)
        )
    if is_symbolic(stored) or is_symbolic(key):
        return (
            isinstance(stored, NUMBERS) and isinstance(key, NUMBERS) and arithmetic(operator.eq, stored, key)
        )
    return stored == key


def resolve(keys: Any, key: Any) -> Any:
    """The key under which `key` is, or would be, stored on this path. Other paths hit other keys."""
    exact = hashable(key)
    if exact in keys:
        return exact
    if isinstance(key, SYMBOLIC):
        refuse_if_unrollable(current(), unwrap(key))
    current().report("tensor-lookup")
    return next((stored for stored in list(keys) if fork(_matches(stored, key))), exact)


def is_table(mapping: Any, key: Any) -> bool:
    """A mapping from integers to numbers, which is searched as a tensor rather than by branches."""
    if not (isinstance(key, torch.SymInt) and isinstance(mapping, Mapping)) or hasattr(
        mapping, "__missing__"
    ):
        return False
    return {type(k) for k in mapping} == {int} and {type(v) for v in mapping.values()} in (
        {bool},
        {int},
        {float},
    )


def look_up(table: Mapping[int, Any], key: Any) -> Any:
    current().report("tensor-lookup")
    values = list(table.values())
    hits = torch.tensor(list(table)) == key
    require(hits.any().item(), "the key is not in the dict", KeyError)
    return torch.tensor(values, dtype=torch.float64 if isinstance(values[0], float) else None)[
        hits.long().argmax()
    ].item()
