"""Times a rewrite beside its original, eagerly and in ONNX Runtime."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.checking.comparison import Comparison, layout_fault
from exportsafe.checking.preservation import preserved
from exportsafe.runtime.binding import as_output, bind, parameter_names
from exportsafe.runtime.report import table
from exportsafe.runtime.session import Providers, Session, require
from exportsafe.structure import flatten, flatten_outputs
from exportsafe.workflows.verify import pair_arguments, verify

Model = Callable[..., Any]
Inputs = Sequence[tuple[Any, ...]]
# Prepares a pass over the inputs, so that copying them is not timed.
Contender = Callable[[], Callable[[], Any]]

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
    onnxruntime: Timing

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    def __repr__(self) -> str:
        rows, reasons = [["", "original", "rewrite", "speedup (quartiles)"]], []
        for name, timing in (("eager", self.eager), ("ONNX Runtime", self.onnxruntime)):
            sides = {"original": timing.original, "rewrite": timing.rewrite}
            cells = [
                x.partition(":")[0] if isinstance(x, str) else f"{x * 1e3:.3g} ms" for x in sides.values()
            ]
            ratio = (
                f"{timing.speedup:.2f}x ({spread[0]:.2f}-{spread[1]:.2f})"
                if (spread := timing.spread)
                else ""
            )
            rows.append([name, *cells, ratio])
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
) -> Benchmark:
    """Checks that two models agree, then times them taking turns.

    Both go through plain `torch.onnx.export` on the first input. A side that cannot export, or whose
    graph is wrong on `inputs`, is shown as such.

    Raises:
        ValueError: the two disagree eagerly.
    """
    pair_arguments(inputs)
    if rounds < 2:
        raise ValueError(f"rounds must be at least 2, not {rounds}")
    require()
    models = (original, rewrite)
    _check_agreement(*(_eager_outputs(model, inputs) for model in models))
    # Watching writes would slow the timed calls; the pass before them shows which tensors need a copy.
    with preserved(original, watch_writes=False) as first, preserved(rewrite, watch_writes=False) as second:
        with first.watching(), second.watching():
            for model in models:
                _eager_pass(model, inputs)()
        eager = _race([functools.partial(_eager_pass, model, inputs) for model in models], rounds)
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, f"{name}.onnx") for name in ("original", "rewrite")]
        graphs = [_graph(m, inputs, p, dynamic_shapes, providers) for m, p in zip(models, paths, strict=True)]
        return Benchmark(eager, _race(graphs, rounds))


def _copied(args: tuple[Any, ...]) -> tuple[Any, ...]:
    leaves, spec = flatten(args)
    return spec.unflatten(leaf.detach().clone() for leaf in leaves)


def _eager_outputs(model: Model, inputs: Inputs) -> list[list[Any]]:
    with preserved(model), torch.no_grad():
        return [list(map(as_output, flatten_outputs(model(*_copied(args)), args)[0])) for args in inputs]


def _check_agreement(original: list[list[Any]], rewrite: list[list[Any]]) -> None:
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
    copies = [_copied(args) for args in inputs]

    @torch.no_grad()
    def run() -> None:
        for args in copies:
            model(*args)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    return run


class _Function(torch.nn.Module):
    def __init__(self, function: Model) -> None:
        super().__init__()
        self.forward = functools.wraps(function)(lambda *args: function(*args))


def _graph(
    model: Model, inputs: Inputs, path: str, dynamic_shapes: Any, providers: Providers | None
) -> Contender | str:
    module = model if isinstance(model, torch.nn.Module) else _Function(model).eval()
    try:
        with preserved(model, watch_writes=False):
            # The exporter takes a trailing dict for keyword arguments, so give it an empty one.
            args = _copied(inputs[0])
            args = (*args, {}) if args and isinstance(args[-1], dict) else args
            torch.onnx.export(module, args, path, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False)
    except Exception as error:
        cause = error.__cause__ or error
        return f"cannot export: {type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[0]}"
    report = verify(model, path, inputs, providers=providers, variations=False)
    if not report:
        return f"exports wrongly: {report.failure}"
    session = Session(path, providers, threads=torch.get_num_threads())
    calls = [bind(session, args, {}, parameter_names(model)) for args in inputs]
    runs = [session.prepared(call.feed(session.inputs)) for call in calls]
    return lambda: lambda: [run() for run in runs]


def _turn(contender: Contender) -> float:
    """The median of as many passes as fit in one turn."""
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while not times or time.perf_counter() < end:
        run = contender()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _race(contenders: Sequence[Contender | str], rounds: int) -> Timing:
    times: list[list[float]] = [[], []]
    for number in range(rounds + 1):
        for side in (number % 2, 1 - number % 2):
            if not isinstance(contender := contenders[side], str):
                times[side].append(_turn(contender))
    times = [side[1:] for side in times]  # the first round warms up
    original, rewrite = (
        c if isinstance(c, str) else statistics.median(t) for c, t in zip(contenders, times, strict=True)
    )
    if not all(times):
        return Timing(original, rewrite)
    ratios = [a / b for a, b in zip(*times, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return Timing(original, rewrite, middle, (low, high))
