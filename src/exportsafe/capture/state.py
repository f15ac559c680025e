"""State: what `forward` leaves in the model for its next call becomes inputs and outputs of the graph.

A first trace finds the attributes that change. Those that are no mere cache are then fed from
`state_in.NAME`, and the model is traced again.
"""

from __future__ import annotations

import collections
import copy
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from exportsafe.capture.boundary import Call
from exportsafe.capture.history import History
from exportsafe.compat import dispatch
from exportsafe.errors import ExportError, Location
from exportsafe.runtime import preserved
from exportsafe.structure import Spec, flatten
from exportsafe.tracing import scalars
from exportsafe.tracing.journal import UNBOUND, Entry, Knowledge, Place, Spent
from exportsafe.tracing.liveness import Liveness
from exportsafe.tracing.paths import fork
from exportsafe.tracing.program import Meta, Value
from exportsafe.tracing.runs import has_run
from exportsafe.tracing.tensors import Traced, as_tensor, meta_of, value_of
from exportsafe.tracing.trace import SYMBOLIC, Restart, Trace, kind_of, unwrap

STARTED = "_started"  # whether the attributes that are None at first hold tensors by now
_MOST_MODES = 16
_OWN = vars(torch.nn.Module()).keys() - {"training"}


def _tables(model: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """Where each attribute of each submodule is kept."""
    found = {}
    for path, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        for table in (vars(module), vars(module).get("_buffers"), vars(module).get("_parameters")):
            for name in table.keys() - _OWN if isinstance(table, dict) else ():
                found[f"{path}.{name}".lstrip(".")] = table, name
    return dict(sorted(found.items()))


def _flatten(value: Any) -> tuple[list[Any], Spec | None]:
    """No spec for what a graph cannot hold."""
    try:
        return ([], None) if has_run(value) else flatten(None if value is UNBOUND else value, numbers=True)
    except (ValueError, TypeError, RuntimeError):
        return [], None


def _survey(model: Any) -> dict[str, tuple[list[Any], Spec | None]]:
    return {name: _flatten(table[key]) for name, (table, key) in _tables(model).items()}


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and a.dtype == b.dtype and bool(((a == b) | ((a != a) & (b != b))).all())
    return type(a) is type(b) and (a == b or (a != a and b != b))


def _all_same(a: tuple[list[Any], Any], b: tuple[list[Any], Any]) -> bool:
    return a[1] == b[1] and all(map(_same, a[0], b[0]))


def _meta(leaf: Any) -> Meta:
    return meta_of(leaf).dense() if isinstance(leaf, torch.Tensor) else Meta(scalars.DTYPES[kind_of(leaf)])


@dataclass
class Leaf:
    name: str
    dtype: torch.dtype
    shape: list[int | None]
    kind: type | None  # of a Python number
    identity: tuple[int, int] | None = None  # equal for leaves that are one tensor before and after a call


@dataclass
class Attribute:
    spec: Spec
    leaves: list[Leaf]
    late: bool  # it has this form only after the first call
    modes: list[Any] | None = None  # for a string or an enum: the values so far, which the one leaf indexes
    history: History | None = None  # for a list or deque of varying length


@dataclass
class StatePlan:
    """What is known of the model's state so far; it outlives the attempts."""

    model: Callable[..., Any]
    call: Call
    location: Location | None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)
    watching: bool = False  # most models change nothing, and are never surveyed
    initial: dict[str, tuple[list[Any], Spec | None]] = field(default_factory=dict)

    def prepare(self) -> None:
        if self.watching and not self.initial:
            self.initial = _survey(self.model)

    def refuse(self, name: str, problem: str) -> ExportError:
        cure = "keep state in tensors, or in a fixed structure of them, whose sizes may change"
        return ExportError(
            f"'{name}' is kept between calls, but {problem}", cure, "model-state", self.location
        )

    def adopt(self, changed: dict[str, tuple[Attribute | None, bool]], modes: dict[str, Any]) -> None:
        """Sorts the changed attributes, each given with its form and whether data decides its value.

        `modes` are those that the model reads as a string or an enum, with their first values.
        """
        experiment = _Experiment(self.model, self.call)
        first, second = experiment.after_two_calls(list(changed))
        settled = {name for name in changed if _all_same(first[name], second[name])}
        weights = {name for name, _ in self.model.named_parameters()}  # type: ignore[attr-defined]
        caches = [name for name in settled if not changed[name][1] or name in weights]
        if caches and experiment.matters(caches):
            caches = []
        for name, (attribute, _) in changed.items():
            if name in caches:
                self.ignored.add(name)
            elif name in modes:
                leaves = [Leaf(name, torch.int64, [], int)]
                self.attributes[name] = Attribute(flatten(0, numbers=True)[1], leaves, False, [modes[name]])
            elif attribute is not None and first[name][1] == second[name][1]:
                self.attributes[name] = attribute
            elif not experiment.matters([name]):
                self.ignored.add(name)  # a log that nothing reads
            elif attribute is not None and self._is_history(name, attribute, second[name][0]):
                self.attributes[name] = _as_history(name, attribute, second[name][0])
            else:
                raise self.refuse(name, "its structure changes from call to call")

    def _is_history(self, name: str, attribute: Attribute, later: list[Any]) -> bool:
        """A list or deque of numbers, or of tensors of one dtype and rank."""
        table, key = _tables(self.model).get(name, ({}, ""))
        items = table.get(key)
        if type(items) not in (list, collections.deque) or any(len(p) != 1 for p in attribute.spec.paths):
            return False
        forms = {(type(x), getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in (*items, *later)}
        return len(forms) == 1


def _as_history(name: str, attribute: Attribute, later: list[Any]) -> Attribute:
    shapes = [*(leaf.shape for leaf in attribute.leaves), *(getattr(x, "shape", ()) for x in later)]
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    history = History(attribute.leaves[-1].dtype, shape, attribute.leaves[-1].kind is not None)
    leaves = [Leaf(name + suffix, dtype, sizes, None) for suffix, (dtype, sizes) in history.layout().items()]
    return Attribute(attribute.spec, leaves, late=False, history=history)


class _Experiment:
    def __init__(self, model: Any, call: Call) -> None:
        self.model, self.call = model, call

    def _run(self, vary: bool = False) -> tuple[list[Any], Any]:
        leaves = [
            x.example.detach().clone() if isinstance(x.example, torch.Tensor) else x.example
            for x in self.call.inputs
        ]
        if vary:
            leaves = [
                x * 0.75 if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in leaves
            ]
        args, kwargs = self.call.spec.unflatten(leaves)
        torch.manual_seed(0)
        with torch.no_grad():
            return self._copy(self.model(*args, **kwargs))

    def _copy(self, value: Any) -> tuple[list[Any], Any]:
        leaves, spec = _flatten(value)
        return [x.detach().to_dense().clone() if isinstance(x, torch.Tensor) else x for x in leaves], spec

    def _values(self, names: list[str]) -> dict[str, Any]:
        tables = _tables(self.model)
        return {
            name: self._copy(tables[name][0][tables[name][1]] if name in tables else None) for name in names
        }

    def after_two_calls(self, names: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        with preserved(self.model):
            self._run()
            first = self._values(names)
            self._run()
            return first, self._values(names)

    def matters(self, names: list[str]) -> bool:
        """Whether a second call gives another result if these attributes are put back before it."""
        results = []
        for reset in ([], names):
            with preserved(self.model):
                tables = _tables(self.model)
                saved = {name: _fresh(tables[name][0][tables[name][1]]) for name in reset if name in tables}
                self._run()
                for name, (table, key) in _tables(self.model).items():
                    if name in reset:
                        Entry(table, key).set(saved.get(name, UNBOUND))
                try:
                    results.append(self._run(vary=True))
                except Exception:
                    return not reset  # they may record a set-up that happens once, such as installing hooks
        return not _all_same(*results)


def _fresh(value: Any) -> Any:
    leaves, spec = _flatten(value)
    return (
        copy.copy(value)
        if spec is None
        else spec.unflatten(x.detach().clone() if isinstance(x, torch.Tensor) else x for x in leaves)
    )


class State:
    """The state inside one trace."""

    def __init__(self, trace: Trace, plan: StatePlan) -> None:
        self.trace, self.plan = trace, plan
        self.changed: dict[str, tuple[Attribute | None, bool]] = {}
        self.inputs: dict[str, tuple[Value, torch.Tensor]] = {}  # with the value for the first call
        with dispatch.real_tensors():
            for name, attribute in plan.attributes.items():
                starts = [] if attribute.late else plan.initial[name][0]
                starts = [0] if attribute.modes else starts
                starts = attribute.history.pack_values(starts) if attribute.history else starts
                for index, leaf in enumerate(attribute.leaves):
                    blank = torch.zeros(
                        [1 if size is None else size for size in leaf.shape], dtype=leaf.dtype
                    )
                    start = blank if attribute.late else starts[index]
                    self._declare(leaf, torch.as_tensor(start, dtype=leaf.dtype).detach())
            if any(attribute.late for attribute in plan.attributes.values()):
                self._declare(Leaf(STARTED, torch.bool, [], bool), torch.tensor(False))
        if plan.attributes:
            trace.report("model-state", plan.location)

    def _declare(self, leaf: Leaf, start: torch.Tensor) -> None:
        shape = tuple(self.trace.new_size() if size is None else size for size in leaf.shape)
        value = self.trace.new_value(Meta(leaf.dtype, shape, start.device))
        self.trace.bind_sizes(value)
        self.trace.from_data.add(value.id)
        self.inputs[leaf.name] = value, start

    def install(self) -> None:
        trace, plan, tables = self.trace, self.plan, _tables(self.plan.model) if self.plan.attributes else {}
        started = STARTED in self.inputs and fork(scalars.to_number(trace, self.inputs[STARTED][0]))
        shared: dict[Any, Any] = {}  # a tensor that two attributes hold stays one tensor
        for name, attribute in plan.attributes.items():
            if attribute.late and not started:
                continue
            leaves = []
            for leaf in attribute.leaves:
                value = self.inputs[leaf.name][0]
                made = as_tensor(value) if leaf.kind is None else scalars.to_number(trace, value)
                leaves.append(shared.setdefault(leaf.identity, made) if leaf.identity else made)
            path, _, key = name.rpartition(".")
            table: Any = tables[name][0] if name in tables else vars(plan.model.get_submodule(path))  # type: ignore[attr-defined]
            if attribute.modes:
                *others, last = attribute.modes
                held = next((mode for i, mode in enumerate(others) if fork(leaves[0] == i)), last)
            elif attribute.history is None:
                held = attribute.spec.unflatten(leaves)
            else:
                held = trace.journal.born(copy.copy(table[key]))
                held.clear()
                held.extend(attribute.history.unpack(*leaves))
            trace.journal.set(Entry(table, key), held)

    def _pack(self, name: str, history: History) -> list[torch.Tensor]:
        table, key = _tables(self.plan.model)[name]
        if type(table[key]) not in (list, collections.deque):
            raise self.plan.refuse(name, "its structure differs between paths or calls")
        return history.pack(list(table[key]))

    def _mode_number(self, name: str, modes: list[Any]) -> int:
        table, key = _tables(self.plan.model)[name]
        if not _is_mode(table[key]) or len(modes) > _MOST_MODES:
            raise self.plan.refuse(name, f"it is not always one of up to {_MOST_MODES} strings or enums")
        if table[key] not in modes:
            modes.append(table[key])
            raise Restart
        return modes.index(table[key])

    def _modes(self) -> dict[str, Any]:
        tables = _tables(self.plan.model)
        return {
            name: tables[name][0][tables[name][1]]
            for name, (attribute, _) in self.changed.items()
            if attribute is None and name in tables and _is_mode(tables[name][0][tables[name][1]])
            if (id(tables[name][0]), tables[name][1]) in self.trace.modes_read
        }

    def collect(self) -> list[torch.Tensor]:
        """At the end of a path: the state's new values, in the order of its inputs."""
        trace, plan = self.trace, self.plan
        changes = trace.journal.changes(trace.units[0].start.mark).values()
        if not isinstance(plan.model, torch.nn.Module):
            return []
        if not plan.attributes and not any(_may_be_state(place) for place, _ in changes):
            return []
        if not plan.watching:
            plan.watching = True
            raise Restart
        now = _survey(plan.model)
        for name, (leaves, spec) in now.items():
            if name not in plan.attributes and name not in plan.ignored and self._differs(name, leaves, spec):
                self._notice(name, leaves, spec)
        outputs, reached = [], set()
        for name, attribute in plan.attributes.items():
            if attribute.modes:
                outputs.append(torch.tensor(self._mode_number(name, attribute.modes)))
                continue
            if attribute.history is not None:
                pairs = zip(attribute.leaves, self._pack(name, attribute.history), strict=True)
                outputs += [self._output(name, *pair) for pair in pairs]
                continue
            leaves, spec = now.get(name, _flatten(None))
            unset = attribute.late and spec != attribute.spec and not self._differs(name, leaves, spec)
            reached |= {not unset} if attribute.late else set()
            if spec != attribute.spec and not unset:
                raise plan.refuse(name, "its structure differs between paths or calls")
            for index, leaf in enumerate(attribute.leaves):
                outputs.append(
                    as_tensor(self.inputs[leaf.name][0]) if unset else self._output(name, leaf, leaves[index])
                )
        if len(reached) > 1:
            raise plan.refuse(
                next(name for name, a in plan.attributes.items() if a.late),
                "is set at another time than the rest of the state",
            )
        return outputs + [torch.tensor(flag) for flag in reached]

    def review(self, outputs: list[Value], new_state: list[Value]) -> None:
        """After the trace: starts over if it found more state, or state that nothing reads."""
        plan = self.plan
        if self.changed:
            plan.adopt(self.changed, self._modes())
            if self.changed.keys() & plan.attributes.keys():
                raise Restart
        passed_on = [
            new for (old, _), new in zip(self.inputs.values(), new_state, strict=True) if new.id != old.id
        ]
        read = Liveness(self.trace.root, [*outputs, *passed_on]).values if self.inputs else set()
        unread = [
            name
            for name, entry in plan.attributes.items()
            if all(self.inputs[leaf.name][0].id not in read for leaf in entry.leaves)
        ]
        is_flag = [
            name for name in unread if plan.attributes[name].late
        ]  # whether it is set may be all that is read
        if is_flag and _Experiment(plan.model, plan.call).matters(is_flag):
            unread = [name for name in unread if name not in is_flag]
        for name in unread:
            del plan.attributes[name]
            plan.ignored.add(name)
        if unread:
            raise Restart

    def _differs(self, name: str, leaves: list[Any], spec: Spec | None) -> bool:
        before, form = self.plan.initial.get(name, _flatten(None))

        def changed(old: Any, new: Any) -> bool:
            if isinstance(new, (Traced, *SYMBOLIC)) or not isinstance(new, torch.Tensor):
                return isinstance(new, (Traced, *SYMBOLIC)) or not _same(old, new)
            cell = self.trace.weights.get(id(new), [None])[0]
            return old is not new or (cell is not None and getattr(cell.value, "id", 0) >= 0)

        return form != spec or any(map(changed, before, leaves))

    def _notice(self, name: str, leaves: list[Any], spec: Spec | None) -> None:
        trace = self.trace
        values = [
            value_of(x) if isinstance(x, torch.Tensor) else scalars.to_value(trace, unwrap(_plain(x)))
            for x in leaves
        ]
        values += [point.predicate for point, _ in trace.units[0].script]
        from_data = (
            any(value.id in trace.from_data for value in values) or self.changed.get(name, (None, False))[1]
        )
        attribute = None
        if spec is not None and leaves:
            before, form = self.plan.initial.get(name, _flatten(None))
            metas, old = [_meta(_plain(x)) for x in leaves], [_meta(_plain(x)) for x in before]
            late = form != spec or [(m.dtype, len(m.shape)) for m in metas] != [
                (m.dtype, len(m.shape)) for m in old
            ]
            attribute = Attribute(spec, [], late)
            for path, leaf, meta, start in zip(
                spec.paths, leaves, metas, metas if late else old, strict=True
            ):
                shape = [
                    a if isinstance(a, int) and a == b else None
                    for a, b in zip(meta.shape, start.shape, strict=True)
                ]
                kind = None if isinstance(leaf, torch.Tensor) else kind_of(_plain(leaf))
                attribute.leaves.append(Leaf(".".join(map(str, (name, *path))), meta.dtype, shape, kind))
            for entry, old_leaf, new_leaf in (
                () if late else zip(attribute.leaves, before, leaves, strict=True)
            ):
                entry.identity = (id(old_leaf), value_of(new_leaf).id) if entry.kind is None else None
        self.changed[name] = attribute or self.changed.get(name, (None,))[0], from_data

    def _output(self, name: str, leaf: Leaf, new: Any) -> torch.Tensor:
        tensor = (
            new if isinstance(new, torch.Tensor) else as_tensor(scalars.to_value(self.trace, _plain(new)))
        )
        if (tensor.dtype, tensor.ndim) != (leaf.dtype, len(leaf.shape)):
            raise self.plan.refuse(name, "its dtype or rank changes from call to call")
        for axis, size in enumerate(meta_of(tensor).shape):
            if leaf.shape[axis] is not None and not self.trace.facts.equal(size, leaf.shape[axis]):
                leaf.shape[axis] = None
                raise Restart
        return tensor


def _is_mode(value: Any) -> bool:
    return value is None or isinstance(value, (str, enum.Enum))


def _may_be_state(place: Place) -> bool:
    return place.birth == 0 and not isinstance(place, (Knowledge, Spent))


def _plain(leaf: Any) -> Any:
    return leaf.item() if isinstance(leaf, np.generic) else leaf
