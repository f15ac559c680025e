"""The calls of torch functions in a model, and how their arguments vary from one input to the next."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from exportsafe.checking import operators
from exportsafe.checking.calls import CallWatcher, function_name
from exportsafe.checking.reference import Reference
from exportsafe.compat.eager import tree_leaves, write_count
from exportsafe.errors import Location
from exportsafe.structure import flatten
from exportsafe.workflows.diagnosis.probes import Probe

Line = tuple[str, int]
_PLAIN = (type(None), bool, str, complex, type(...), torch.dtype, torch.device, torch.memory_format)
_MOST_LEAVES = 256
_MOST_PER_LINE = 4  # differently shaped calls of one function
_TO_PYTHON = {"__bool__", "numpy", "__array__", "__index__", "__int__"}


def line_of(location: Location | None) -> Line:
    return (location.file, location.line) if location else ("", 0)


def take_apart(value: Any, leaves: list[Any]) -> Hashable:
    """Moves the tensors and numbers to `leaves`, and returns the rest.

    Raises:
        TypeError: there is an object in it that cannot be replayed.
    """
    if isinstance(value, _PLAIN):
        return "plain", value
    if isinstance(value, (torch.Tensor, int, float)):
        leaves.append(value)
        if isinstance(value, torch.Tensor):
            return "leaf", (value.dtype, value.ndim, value.layout)
        return "leaf", type(value).__name__
    if isinstance(value, slice):
        return "slice", tuple(take_apart(x, leaves) for x in (value.start, value.stop, value.step))
    if isinstance(value, dict):
        return "dict", tuple(take_apart(item, leaves) for item in value.items())
    if isinstance(value, (tuple, list)):
        return "list" if isinstance(value, list) else "tuple", tuple(take_apart(x, leaves) for x in value)
    raise TypeError(type(value))


def put_together(frame: Any, leaves: Iterator[Any]) -> Any:
    kind, content = frame
    if kind in ("plain", "leaf"):
        return content if kind == "plain" else next(leaves)
    parts = [put_together(part, leaves) for part in content]
    return slice(*parts) if kind == "slice" else {"dict": dict, "list": list, "tuple": tuple}[kind](parts)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def measure(leaf: Any) -> Any:
    return tuple(leaf.shape) if isinstance(leaf, torch.Tensor) else leaf


@dataclass(eq=False)
class Site:
    """One call in the model.

    Attributes:
        leaves: its tensors and numbers, the first time that it ran.
        history: their shapes and values, on each probe that reached it.
        changing: the leaves that were ever different.
        from_data: the leaves whose shape or value follows the inputs' values, not only their sizes.
        written: the leaves that it writes to.
        reads_input: one of its tensors is an input of the model, or a view of one.
    """

    location: Location
    function: Callable[..., Any]
    frame: Hashable
    leaves: list[Any]
    history: list[list[Any]] = field(default_factory=list)
    changing: set[int] = field(default_factory=set)
    from_data: set[int] = field(default_factory=set)
    written: list[int] = field(default_factory=list)
    results: int = 0
    is_random: bool = False
    reads_input: bool = False

    def observe(self, leaves: list[Any], resized: bool) -> None:
        self.history.append([measure(leaf) for leaf in leaves])
        for index, (old, new) in enumerate(zip(self.leaves, leaves, strict=True)):
            if measure(old) != measure(new):
                self.changing.add(index)
                if not resized:
                    self.from_data.add(index)
            elif index not in self.changing and operators.is_dense(old) and not torch.equal(old, new):
                self.changing.add(index)


class SiteWatcher(CallWatcher):
    """Names each call so that it is known again in another run."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._counts: collections.Counter[Hashable] = collections.Counter()

    def visit(
        self, location: Location, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        leaves: list[Any] = []
        try:
            frame = take_apart((tuple(args), dict(kwargs)), leaves)
        except TypeError:
            return function(*args, **kwargs)
        place = location, function, frame
        self._counts[place] += 1
        return self.at_site((*place, self._counts[place]), leaves, lambda: function(*args, **kwargs))

    def at_site(self, key: tuple[Any, ...], leaves: list[Any], call: Callable[[], Any]) -> Any:
        raise NotImplementedError


class Census:
    """Runs the model on the probes.

    Attributes:
        sites: by their keys. Of calls that are alike, only the first is kept.
        conversions: for each line that turns a tensor into a Python object, the method's name.
    """

    def __init__(self, model: Any, reference: Reference, probes: list[Probe]) -> None:
        self.sites: dict[Hashable, Site] = {}
        self.conversions: dict[Location, str] = {}
        self.lines: dict[Line, Location] = {}
        self.reference = reference
        self._alike: dict[Hashable, set[Hashable]] = collections.defaultdict(set)
        for probe in probes:
            if len(probe.calls) == 1:
                reference.run(probe.calls, lambda probe=probe: _Counting(model, self, probe))

    def is_new(self, location: Location, function: Any, frame: Hashable, leaves: list[Any]) -> bool:
        seen, shapes = self._alike[line_of(location), function], (frame, *map(measure, leaves))
        if shapes in seen or len(seen) >= _MOST_PER_LINE or len(leaves) > _MOST_LEAVES:
            return False
        seen.add(shapes)
        return True


class _Counting(SiteWatcher):
    def __init__(self, model: Any, census: Census, probe: Probe) -> None:
        super().__init__(model)
        self.census, self.probe = census, probe
        self.known = set(census.lines)  # a line that earlier probes ran gets no further sites

    def at_site(self, key: tuple[Any, ...], leaves: list[Any], call: Callable[[], Any]) -> Any:
        census, (location, function, frame, _) = self.census, key
        census.lines.setdefault(line_of(location), location)
        if (name := function_name(function)) in _TO_PYTHON:
            census.conversions.setdefault(location, name)
        if site := census.sites.get(key):
            site.observe(leaves, self.probe.resized)
        if site or line_of(location) in self.known or not census.is_new(location, function, frame, leaves):
            return call()
        tensors = {i: x for i, x in enumerate(leaves) if operators.is_dense(x) and not x.is_inference()}
        before = [x.detach().clone() if i in tensors else x for i, x in enumerate(leaves)]
        versions, state = {i: write_count(x) for i, x in tensors.items()}, torch.get_rng_state()
        result = call()
        site = Site(location, function, frame, before, [[measure(leaf) for leaf in before]])
        site.written = [i for i, x in tensors.items() if write_count(x) != versions[i]]
        site.results = len(tensors_in(result))
        site.is_random = "empty" in name or not torch.equal(state, torch.get_rng_state())
        inputs = flatten(census.reference.arguments)[0]
        site.reads_input = any(operators.shares_memory(x, inputs) for x in tensors.values())
        if (site.results or site.written) and all(map(operators.is_dense, tensors_in(result))):
            census.sites[key] = site
        return result
