"""Which attributes are state, and in what form the graph holds each."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from exportsafe.capture.boundary.example_call import ExampleCall
from exportsafe.capture.state.attributes import all_same, attribute_tables, parts_by_path, survey
from exportsafe.capture.state.experiment import Experiment
from exportsafe.capture.state.history import History
from exportsafe.errors import ExportError, Location
from exportsafe.structure import Path, Spec, flatten

T = TypeVar("T")


@dataclass
class Leaf:
    name: str
    dtype: torch.dtype
    shape: list[int | None]
    kind: type | None  # of a Python number
    identity: tuple[int, int] | None = None  # equal for leaves that are one tensor before and after a call


@dataclass
class StateAttribute:
    spec: Spec
    leaves: list[Leaf]
    late: bool  # it has this form only after the first call
    modes: list[Any] | None = None  # for a string or an enum: the values so far, which the one leaf indexes
    history: History | None = None  # for a list or deque of varying length
    settings: dict[int, Any] = field(default_factory=dict)  # by position, the leaves that no call has changed

    def varying(self, leaves: Sequence[T]) -> list[tuple[int, T]]:
        return [(index, leaf) for index, leaf in enumerate(leaves) if index not in self.settings]


@dataclass
class StatePlan:
    """What is known of the model's state so far; it outlives the attempts."""

    model: Callable[..., Any]
    call: ExampleCall
    location: Location | None
    attributes: dict[str, StateAttribute] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)
    watching: bool = False  # most models change nothing, and are never surveyed
    initial: dict[str, tuple[list[Any], Spec | None]] = field(default_factory=dict)
    initial_parts: dict[str, dict[Path, Any]] = field(default_factory=dict)

    def prepare(self) -> None:
        if self.watching and not self.initial:
            self.initial = survey(self.model)
            tables = attribute_tables(self.model).items()
            self.initial_parts = {name: parts_by_path(table[key]) for name, (table, key) in tables}

    def refuse(self, name: str, problem: str) -> ExportError:
        cure = "keep state in tensors, or in a fixed structure of them, whose sizes may change"
        return ExportError(
            f"'{name}' is kept between calls, but {problem}", cure, "model-state", self.location
        )

    def adopt(self, changed: dict[str, tuple[StateAttribute | None, bool]], modes: dict[str, Any]) -> None:
        """Sorts the changed attributes, each given with its form and whether data decides its value.

        `modes` are those that the model reads as a string or an enum, with their first values.
        """
        experiment = Experiment(self.model, self.call)
        first, second = experiment.after_two_calls(list(changed))
        settled = {name for name in changed if all_same(first[name], second[name])}
        weights = {name for name, _ in self.model.named_parameters()}  # type: ignore[attr-defined]
        caches = [name for name in settled if not changed[name][1] or name in weights]
        if caches and experiment.matters(caches):
            caches = []
        for name, (attribute, _) in changed.items():
            if name in caches:
                self.ignored.add(name)
            elif name in modes:
                leaves = [Leaf(name, torch.int64, [], int)]
                self.attributes[name] = StateAttribute(
                    flatten(0, numbers=True)[1], leaves, False, [modes[name]]
                )
            elif attribute is not None and first[name][1] == second[name][1]:
                self.attributes[name] = attribute
            elif not experiment.matters([name]):
                self.ignored.add(name)  # a log that nothing reads
            elif attribute is not None and self._is_history(name, attribute, second[name][0]):
                self.attributes[name] = _as_history(name, attribute, second[name][0])
            else:
                raise self.refuse(name, "its structure changes from call to call")

    def _is_history(self, name: str, attribute: StateAttribute, later: list[Any]) -> bool:
        """A list or deque of numbers, or of tensors of one dtype and rank."""
        table, key = attribute_tables(self.model).get(name, ({}, ""))
        items: Any = table.get(key)
        if type(items) not in (list, collections.deque) or any(len(p) != 1 for p in attribute.spec.paths):
            return False
        forms = {(type(x), getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in (*items, *later)}
        return len(forms) == 1


def _as_history(name: str, attribute: StateAttribute, later: list[Any]) -> StateAttribute:
    shapes = [*(leaf.shape for leaf in attribute.leaves), *(getattr(x, "shape", ()) for x in later)]
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    history = History(attribute.leaves[-1].dtype, shape, attribute.leaves[-1].kind is not None)
    leaves = [Leaf(name + suffix, dtype, sizes, None) for suffix, (dtype, sizes) in history.layout().items()]
    return StateAttribute(attribute.spec, leaves, late=False, history=history)
