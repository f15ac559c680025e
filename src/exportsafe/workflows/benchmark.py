"""Times a rewrite beside its original, eagerly and in ONNX Runtime."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.checking.comparison import Comparison, layout_fault
from exportsafe.checking.preservation import preserved
from exportsafe.runtime.binding import Output, as_output, bind, parameter_names
from exportsafe.runtime.engines.choice import title_of
from exportsafe.runtime.quiet import first_line
from exportsafe.runtime.report import table
from exportsafe.runtime.session import Providers, Session, providers_for, refuse_building_only
from exportsafe.structure import copied, flatten_outputs
from exportsafe.workflows.stock import stock_export
from exportsafe.workflows.verify import pair_arguments, verify

Model = Callable[..., Any]
Inputs = Sequence[tuple[Any, ...]]
# Prepares a pass over the inputs, so that copying them is not timed.
Contender = Callable[[], Callable[[], Any]]
Clock = Callable[[], float]

_TURN_SECONDS = 0.01


class DisagreementError(ValueError):
    """The rewrite does not compute what the original does."""


@dataclass(frozen=True)
class Timing:
    """Median seconds for one pass over the inputs, or the reason why a side could not be timed.

    `speedup` is the median over the rounds of original / rewrite, and `spread` its quartiles.
    """

    original: float | str
    rewrite: float | str
    speedup: float | None = None
    spread: tuple[float, float] | None = None


@dataclass(frozen=True, repr=False)
class Benchmark:
    eager: Timing
    onnxruntime: Timing  # of the graphs, whichever runtime ran them
    runtime: str = "ONNX Runtime"

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    def __repr__(self) -> str:
        rows, reasons = [["", "original", "rewrite", "speedup (quartiles)"]], []
        for name, timing in (("eager", self.eager), (self.runtime, self.onnxruntime)):
            sides = {"original": timing.original, "rewrite": timing.rewrite}
            cells = [
                x.partition(":")[0] if isinstance(x, str) else f"{x * 1e3:.3g} ms" for x in sides.values()
            ]
            spread = timing.spread
            speedup = f"{timing.speedup:.2f}x ({spread[0]:.2f}-{spread[1]:.2f})" if spread else ""
            rows.append([name, *cells, speedup])
            reasons += [f"The {side} {x}" for side, x in sides.items() if isinstance(x, str)]
        return "\n".join([table(rows), *reasons])


def benchmark(
    original: Model,
    rewrite: Model,
    inputs: Inputs,
    *,
    dynamic_shapes: Any = None,
    providers: Providers | None = None,
    rounds: int = 11,
    runtime: str | None = None,
) -> Benchmark:
    """Checks that two models agree, then times them taking turns.

    Both go through plain `torch.onnx.export` on the first input. A side that cannot export, or whose
    graph is wrong on `inputs`, is shown as such. `runtime` is where the graphs run, as for `load`.

    Raises:
        ValueError: the two disagree eagerly.
    """
    pair_arguments(inputs)
    if rounds < 2:
        raise ValueError(f"rounds must be at least 2, not {rounds}")
    providers = providers_for(runtime or "onnxruntime", providers)
    refuse_building_only(runtime)
    models = {"original": original, "rewrite": rewrite}
    _check_agreement(_eager_outputs(original, inputs), _eager_outputs(rewrite, inputs))
    passes = {name: functools.partial(_eager_pass, model, inputs) for name, model in models.items()}
    # Watching writes would slow the timed calls; the pass before them shows which tensors need a copy.
    with preserved(original, watch_writes=False) as first, preserved(rewrite, watch_writes=False) as second:
        with first.watching(), second.watching():
            for model in models.values():
                _eager_pass(model, inputs)()
        eager = _timing(passes, rounds)
    with tempfile.TemporaryDirectory() as folder:
        graphs = {
            name: _graph(model, inputs, os.path.join(folder, f"{name}.onnx"), dynamic_shapes, providers)
            for name, model in models.items()
        }
        return Benchmark(eager, _timing(graphs, rounds), title_of(providers))


def _eager_outputs(model: Model, inputs: Inputs) -> list[list[Output]]:
    with preserved(model), torch.no_grad():
        return [list(map(as_output, flatten_outputs(model(*copied(args)), args)[0])) for args in inputs]


def _check_agreement(original: list[list[Output]], rewrite: list[list[Output]]) -> None:
    for number, (wanted, given) in enumerate(zip(original, rewrite, strict=True)):
        prefix = f"the rewrite disagrees with the original on input {number}"
        if len(wanted) != len(given):
            raise DisagreementError(f"{prefix}: it gives {len(given)} outputs, not {len(wanted)}")
        for index, (want, got) in enumerate(zip(wanted, given, strict=True)):
            if layout_fault(got.value, want):
                shown = [f"{x.value.dtype}{list(x.value.shape)}" for x in (got, want)]
                raise DisagreementError(f"{prefix}: output {index} is {shown[0]}, not {shown[1]}")
            comparison = Comparison(got.value, want, coarse=False, approximated=True)
            if not comparison.agrees:
                raise DisagreementError(f"{prefix}: output {index} is off by up to {comparison.worst:.3g}")


def _eager_pass(model: Model, inputs: Inputs) -> Callable[[], None]:
    copies = [copied(args) for args in inputs]

    @torch.no_grad()
    def run() -> None:
        for args in copies:
            model(*args)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    return run


def _graph(
    model: Model, inputs: Inputs, path: str, dynamic_shapes: Any, providers: Providers | None
) -> Contender | str:
    args = copied(inputs[0])
    if args and isinstance(args[-1], dict):
        args += ({},)  # the exporter takes a trailing dict for keyword arguments
    try:
        stock_export(model, args, f=path, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        return f"cannot export: {first_line(error)}"
    report = verify(model, path, inputs, providers=providers, variations=False)
    if not report:
        return f"exports wrongly: {report.failure}"
    session = Session(path, providers, threads=torch.get_num_threads())
    calls = [bind(session, args, {}, parameter_names(model)) for args in inputs]
    runs = [session.prepared(call.feed(session.inputs)) for call in calls]
    return lambda: lambda: [run() for run in runs]


def _turn(contender: Contender, clock: Clock) -> float:
    """The median of as many passes as fit in one turn."""
    times: list[float] = []
    end = clock() + _TURN_SECONDS
    while not times or clock() < end:
        run = contender()
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times)


def race(
    contenders: Mapping[str, Contender], rounds: int, seconds: float = 0, clock: Clock = time.perf_counter
) -> dict[str, list[float]]:
    """Each contender's time in each round. They take turns for at least so many rounds and seconds."""
    order = list(contenders)
    for name in order:  # to warm up
        _turn(contenders[name], clock)
    times: dict[str, list[float]] = {name: [] for name in order}
    end = clock() + seconds
    while rounds > 0 or clock() < end:
        order.reverse()
        for name in order:
            times[name].append(_turn(contenders[name], clock))
        rounds -= 1
    return times


def ratio(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """The quartiles of the ratio, taken round by round so that a change in load cancels out."""
    return statistics.quantiles([a / b for a, b in zip(above, below, strict=True)], n=4, method="inclusive")


def _timing(sides: Mapping[str, Contender | str], rounds: int) -> Timing:
    faults = {name: side for name, side in sides.items() if isinstance(side, str)}
    times = race({name: side for name, side in sides.items() if not isinstance(side, str)}, rounds)
    original, rewrite = (faults.get(name) or statistics.median(times[name]) for name in sides)
    if faults:
        return Timing(original, rewrite)
    low, middle, high = ratio(times["original"], times["rewrite"])
    return Timing(original, rewrite, middle, (low, high))
