"""Chooses the variations to try a graph on: ordinary ones, sizes at thresholds, and values at the edges."""

from __future__ import annotations

import itertools
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from exportsafe.capture.boundary import example_call
from exportsafe.checking.reference import Reference
from exportsafe.checking.variations import EXTREME_VALUES, NON_FINITE_VALUES, Variations
from exportsafe.runtime.binding import BoundCall
from exportsafe.runtime.session import Port

EXAMPLE, ORDINARY, EXTREME, NON_FINITE = "example", "ordinary", "extreme", "non-finite"

_SECONDS = 5  # of eager time for one pass over the probes
_FEWEST = 8
_LARGEST_THRESHOLD = 8192
_MOST_THRESHOLDS = 6


@dataclass(frozen=True, eq=False)
class Probe:
    """Calls that the eager model accepts. There are several only to show state."""

    calls: tuple[BoundCall, ...]
    kind: str
    resized: bool = False

    @property
    def label(self) -> str:
        return self.calls[-1].label

    @property
    def unusual(self) -> bool:
        return self.kind in (EXTREME, NON_FINITE)


def _ports(call: example_call.ExampleCall) -> list[Port]:
    ports = []
    for entry in call.inputs:
        shape = list(getattr(entry.example, "shape", ()))
        for axis, dimension in entry.axes.items():
            shape[axis] = dimension.name or f"{entry.name}_{axis}"
        ports.append(Port(entry.name, "", shape))
    return ports


def example_of(call: example_call.ExampleCall) -> BoundCall:
    leaves = tuple(entry.example for entry in call.inputs)
    return BoundCall(call.spec, leaves, tuple(range(len(leaves))), "the example")


def _is_empty(call: BoundCall) -> bool:
    return any(0 in shape for shape in call.shapes)


def make_probes(
    reference: Reference, call: example_call.ExampleCall, thresholds: Collection[int], keeps_state: bool
) -> tuple[list[Probe], bool]:
    """The probes, ordinary ones first, and whether some were left out to save time.

    Args:
        thresholds: numbers that the model compares sizes with; sizes on both sides of each are tried.
    """
    example = example_of(call)
    variations = Variations(example, _ports(call), call.admits)
    probes = [Probe((example,), EXAMPLE)]
    if keeps_state:
        calls = (example, variations.redrawn(), replace(example, label="the third call in a row"))
        if reference.run_limited(calls).error is None:
            probes.append(Probe(calls, ORDINARY))
    near = sorted(n for n in thresholds if 2 < n <= _LARGEST_THRESHOLD)[-_MOST_THRESHOLDS:]
    sized = (attempts for n in near for size in (n + 1, n, n - 1) for attempts in variations.at_size(size))
    sources = [((ORDINARY, attempts) for attempts in source) for source in (variations, sized)]
    tables = {NON_FINITE: NON_FINITE_VALUES, EXTREME: EXTREME_VALUES}
    edges = ((kind, attempts) for kind, table in tables.items() for attempts in variations.at_edges(table))
    rows, end = itertools.zip_longest(*sources, edges), time.perf_counter() + _SECONDS
    cut_short = False
    for kind, attempts in (entry for row in rows for entry in row if entry):
        if cut_short := len(probes) >= _FEWEST and time.perf_counter() > end:
            break
        for attempt in attempts:
            if (_is_empty(example) or not _is_empty(attempt)) and reference.run_limited([attempt]).results:
                variations.accept(attempt)
                probes.append(Probe((attempt,), kind, attempt.shapes != example.shapes))
                break
    order = (EXAMPLE, ORDINARY, EXTREME, NON_FINITE)
    return sorted(probes, key=lambda probe: order.index(probe.kind)), cut_short
