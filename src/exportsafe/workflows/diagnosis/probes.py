"""Inputs to try a graph on: the example, ordinary variations of it, and values at the edges."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import torch

from exportsafe.capture.boundary import example_call
from exportsafe.checking import operators
from exportsafe.checking.reference import Reference
from exportsafe.checking.variations import Attempts, Variations
from exportsafe.errors import ExportError, raised_at
from exportsafe.runtime.binding import BoundCall
from exportsafe.runtime.session import Port
from exportsafe.structure import flatten

EXAMPLE, ORDINARY, EXTREME, NON_FINITE = "example", "ordinary", "extreme", "non-finite"
Change = Callable[[torch.Tensor], torch.Tensor]

_SECONDS = 5  # of eager time for one pass over the probes
_FEWEST = 8
_ALONE = 3  # with up to this many inputs, each is also changed on its own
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


def _filled(value: float, where: Callable[[torch.Tensor, int], torch.Tensor]) -> Change:
    def change(x: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(x.numel(), device=x.device).view(x.shape)
        return x.masked_fill(where(positions, x.numel()), value)

    return change


def _spread(x: torch.Tensor) -> torch.Tensor:
    return x + torch.linspace(-150, 0, x.numel(), device=x.device).view(x.shape)


_FLOAT_EDGES: list[tuple[str, str, Change]] = [
    ("holding NaN", NON_FINITE, _filled(math.nan, lambda at, count: at % 3 == 1)),
    ("holding -inf", NON_FINITE, _filled(-math.inf, lambda at, count: at >= count // 2)),
    ("holding inf", NON_FINITE, _filled(math.inf, lambda at, count: at % 3 == 1)),
    ("scaled by 1e-6", EXTREME, lambda x: x * 1e-6),
    ("lowered by 18", EXTREME, lambda x: x - 18),
    ("raised by 6", EXTREME, lambda x: x + 6),
    ("lowered by 200", EXTREME, lambda x: x - 200),
    ("spread over a range of 150", EXTREME, _spread),
    ("rounded up to multiples of 0.5", EXTREME, lambda x: (x * 2).ceil() / 2),
    ("scaled by 1e9", EXTREME, lambda x: x * 1e9),
]
_INTEGER_EDGES: list[tuple[str, str, Change]] = [
    ("raised by 35", EXTREME, lambda x: x + 35),
    ("raised by 50000", EXTREME, lambda x: x + 50_000),
    ("raised by 2**56", EXTREME, lambda x: x + 2**56),
]
_MASK_EDGES: list[tuple[str, str, Change]] = [
    ("all False", EXTREME, torch.zeros_like),
    ("all True", EXTREME, torch.ones_like),
]


def _edges_for(leaf: object) -> list[tuple[str, str, Change]]:
    if not isinstance(leaf, torch.Tensor) or not operators.is_dense(leaf) or not leaf.numel():
        return []
    if leaf.dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        return _FLOAT_EDGES
    widths = {torch.int64: _INTEGER_EDGES, torch.int32: _INTEGER_EDGES[:2], torch.bool: _MASK_EDGES}
    return widths.get(leaf.dtype, [])


def _edges(example: BoundCall, names: list[str]) -> Iterator[tuple[str, Attempts]]:
    for edge in (*_FLOAT_EDGES, *_INTEGER_EDGES, *_MASK_EDGES):
        label, kind, change = edge
        suited = [index for index, leaf in enumerate(example.leaves) if edge in _edges_for(leaf)]
        groups = [[index] for index in suited] if 1 < len(suited) <= _ALONE else []
        for group in [*groups, suited] if suited else []:
            leaves = [
                change(x.detach()).to(x.dtype) if index in group else x
                for index, x in enumerate(example.leaves)
            ]
            which = " and ".join(repr(names[i]) for i in group) if len(group) <= _ALONE else "its inputs"
            yield kind, iter([example.with_leaves(leaves, f"the example with {which} {label}")])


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


def check_example(reference: Reference, example: BoundCall) -> bool:
    """Tells whether the model changes when it is called."""
    run = reference.run([example])
    if run.error is not None:
        cause = f"the eager model fails on the example ({type(run.error).__name__}: {run.error})"
        raise ExportError(cause, "give inputs that it accepts", location=raised_at(run.error)) from run.error
    reference.calibrate(example)
    return run.changed_state


def _is_empty(call: BoundCall) -> bool:
    return any(not x.numel() for x in flatten(call.arguments())[0])


def make_probes(
    reference: Reference, call: example_call.ExampleCall, thresholds: Collection[int], keeps_state: bool
) -> tuple[list[Probe], bool]:
    """The probes, ordinary ones first, and whether some were left out to save time.

    Args:
        thresholds: numbers that the model compares sizes with; sizes on both sides of each are tried.
    """
    example, ports = example_of(call), _ports(call)
    variations = Variations(example, ports, call.admits)
    probes = [Probe((example,), EXAMPLE)]
    if keeps_state:
        calls = (
            example,
            variations.redrawn(),
            example.with_leaves(example.leaves, "the third call in a row"),
        )
        probes += [Probe(calls, ORDINARY)] * (reference.run_limited(calls).error is None)
    near = sorted(n for n in thresholds if 2 < n <= _LARGEST_THRESHOLD)[-_MOST_THRESHOLDS:]
    sized = (attempts for n in near for size in (n + 1, n, n - 1) for attempts in variations.at_size(size))
    sources = [((ORDINARY, attempts) for attempts in source) for source in (variations, sized)]
    rows = itertools.zip_longest(*sources, _edges(example, [port.name for port in ports]))
    shapes, end = _shapes(example), time.perf_counter() + _SECONDS
    cut_short = False
    for kind, attempts in (entry for row in rows for entry in row if entry):
        if cut_short := len(probes) >= _FEWEST and time.perf_counter() > end:
            break
        for attempt in attempts:
            if (_is_empty(example) or not _is_empty(attempt)) and reference.run_limited([attempt]).results:
                variations.accept(attempt)
                probes.append(Probe((attempt,), kind, _shapes(attempt) != shapes))
                break
    order = (EXAMPLE, ORDINARY, EXTREME, NON_FINITE)
    return sorted(probes, key=lambda probe: order.index(probe.kind)), cut_short


def _shapes(call: BoundCall) -> list[object]:
    return [getattr(leaf, "shape", None) for leaf in call.leaves]
