"""Runs a model and a graph side by side, on the given inputs and then on variations of them."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch

from exportsafe.checking.comparison import (
    at_precision_of,
    dtype_name,
    layout_fault,
    magnitude,
    relative_error,
)
from exportsafe.checking.judge import Judge, Verdict
from exportsafe.checking.operators import is_inexact
from exportsafe.checking.reference import EagerRun, Reference
from exportsafe.checking.tolerance import Tolerance
from exportsafe.checking.variations import Admissible, Attempts, Variations
from exportsafe.runtime.binding import BoundCall, Output
from exportsafe.runtime.report import OutputReport, Report
from exportsafe.runtime.session import GraphError, Session, plain
from exportsafe.structure.deployment import FINITE

_ALWAYS = 4  # variations that are tried whatever they cost
_STATEFUL_CALLS = 8
_CLIPPED = "is beyond the tolerance where an input may leave the ranges that the file was calibrated on"


class Verifier:
    """Fills `report`, and stops at the first mismatch.

    Args:
        timeout: seconds for one call of the graph; by default it follows the eager model's time.
        tolerated: tells from a node's name whether it may stop a variation, being a deliberate check.
        skipped: the outputs not to compare.
        tolerance: the user's own, for floating-point outputs.
        calibrated: the file clips its activations to ranges that a generated input need not keep to.
    """

    def __init__(
        self,
        model: Any,
        session: Session,
        calls: Sequence[BoundCall],
        timeout: float | None = None,
        tolerated: Callable[[str], bool] | None = None,
        skipped: Collection[str] = (),
        tolerance: Tolerance | None = None,
        calibrated: bool = False,
    ) -> None:
        self.skipped, self.tolerance, self.calibrated = skipped, tolerance, calibrated
        self._magnitudes: list[float] = []  # of each output, over the given inputs
        self.session, self.calls, self.timeout, self.tolerated = session, calls, timeout, tolerated
        self.reference = Reference(model, session)
        self.report = Report(session.provider, cpu_nodes=session.cpu_nodes or [])
        self.report.assumed = list(session.deployment.assumed)
        if tolerance:
            self.report.atol, self.report.rtol = tolerance.atol, tolerance.rtol
        self.largest = calls[0]  # of the calls that eager accepts, one with no size below the example's
        self.keeps_state = session.stateful
        self.failed_call: BoundCall | None = None
        if session.cpu_nodes is None:
            self.report.note("ONNX Runtime tells which nodes ran on the CPU only from version 1.24.1")
        if isinstance(model, torch.nn.Module) and getattr(model, "training", False):
            self.report.note("the model is in training mode; call model.eval() unless that is meant")

    def check_given(self) -> None:
        run = self.reference.run_given(self.calls)
        for path in run.omitted:
            self.report.note(f"the object at {list(path)} of the result is no output of the graph")
        self.keeps_state |= run.changed_state
        if self.tolerance:
            columns = zip(*run.results, strict=False)
            self._magnitudes = [max(magnitude(output.value) for output in column) for column in columns]
        self.report.inputs = self._compare(self.calls, run, generated=False)

    def check_variations(self, admissible: Admissible | None, budget: float | None) -> None:
        """`budget` is in seconds; by default it is a small share of what exporting such a model takes."""
        if budget is None:
            budget = 0.25 + 0.001 * min(self.reference.usage.operators, 5000)
        end = time.perf_counter() + budget
        variations = Variations(self.calls[0], self.session.inputs, admissible)
        if self.keeps_state:
            self._check_sequence(variations)
        for attempts in variations:
            if not self.report:
                return
            if self.report.variations >= _ALWAYS and time.perf_counter() > end:
                self.report.note("further variations were left out to save time")
                return
            self._check_variation(variations, attempts)

    def _check_sequence(self, variations: Variations) -> None:
        example = self.calls[0]
        length = _STATEFUL_CALLS if self.reference.seconds < 0.05 else 3
        calls = [example, *(variations.redrawn() for _ in range(length - 2)), example]
        run = self.reference.run_limited(calls)
        if len(run.results) < 2:
            calls = [example] * length
            run = self.reference.run_limited(calls)
        calls = [replace(c, label=f"call {i} of a sequence ({c.label})") for i, c in enumerate(calls, 1)]
        self.report.variations += bool(self._compare(calls, run, generated=True))

    def _check_variation(self, variations: Variations, attempts: Attempts) -> None:
        rejected = False
        for call in attempts:
            # State that the example leaves behind must serve the variation too.
            calls = [call, call] if self.session.stateful else [call]
            run = self.reference.run_limited(calls)
            if run.results:
                variations.accept(call)
                self._note_sizes(call)
                self.report.variations += bool(self._compare(calls, run, generated=True))
                return
            rejected = True
        self.report.dropped += rejected

    def _note_sizes(self, call: BoundCall) -> None:
        ports = self.session.inputs
        pairs = list(zip(self.largest.feed(ports), call.feed(ports), strict=True))
        sizes = [pair for old, new in pairs for pair in zip(old.shape, new.shape, strict=True)]
        if all(old <= new for old, new in sizes) and any(old < new for old, new in sizes):
            self.largest = call

    def _compare(self, calls: Sequence[BoundCall], run: EagerRun, generated: bool) -> int:
        """Checks the calls that eager accepted, from a fresh state, and tells how many it got through."""
        timeout = self.timeout or (10 if generated else 30) + 100 * run.seconds
        self.session.reset()
        for number, (call, want) in enumerate(zip(calls, run.results, strict=False)):
            history = calls[: number + 1] if self.keeps_state else [call]
            judge = Judge(
                self.reference,
                history,
                self.calls[0],
                generated=generated,
                random=run.random,
                unstable=self.session.signature.unstable if self.session.signature else [],
                rerun=functools.partial(self._rerun, history, timeout),
            )
            try:
                got = self.session.run(call.feed(self.session.inputs), timeout)
                if generated and self._breaks_assumption([*got, *(output.value for output in want)]):
                    self.report.note("a generated input that leads to NaN or infinity was skipped")
                    return number
                fault = self._judge(judge, got, want)
            except GraphError as error:
                self._graph_failed(call, error, generated)
                return number
            if fault:
                if number and self.keeps_state and not self.session.stateful:
                    fault += "; the model changes between calls, but the graph has no state"
                self._fail(call, fault)
                return number + 1
        return len(run.results)

    def _breaks_assumption(self, results: list[torch.Tensor]) -> bool:
        return FINITE in self.report.assumed and not all(x.cpu().double().isfinite().all() for x in results)

    def _rerun(self, calls: Sequence[BoundCall], timeout: float) -> list[torch.Tensor]:
        self.session.reset()
        return [self.session.run(call.feed(self.session.inputs), timeout) for call in calls][-1]

    def _judge(self, judge: Judge, got: list[torch.Tensor], want: list[Output]) -> str | None:
        if len(got) != len(want):
            if self.report.outputs and judge.count_is_open(want):
                self.report.note(
                    "an input on which chance or rounding sets the number of outputs was skipped"
                )
                return None
            return f"the graph gives {len(got)} outputs, but eager gives {len(want)}"
        rows, first = self.report.outputs, None
        for index, (have, expected) in enumerate(zip(got, want, strict=True)):
            if index == len(rows):
                ports = self.session.outputs
                name = ports[index].name if len(got) == len(ports) else str(index)
                rows.append(OutputReport(name, tuple(have.shape), dtype_name(have.dtype)))
            if rows[index].name in self.skipped:
                continue
            row, verdict = rows[index], self._verdict(judge, index, have, expected)
            if verdict.fault or not judge.generated:
                row.error = max(row.error, verdict.error)
                row.relative_error = max(row.relative_error, relative_error(verdict.error, expected.value))
            if verdict.caveat:
                row.fully_compared &= judge.generated
                where = " (on a variation)" if row.fully_compared else ""
                self.report.note(f"output {row.name!r} {verdict.caveat}{where}")
            if verdict.fault:
                row.matches = False
                first = first or f"output {row.name!r} {verdict.fault}"
        return first

    def _verdict(self, judge: Judge, index: int, got: torch.Tensor, want: Output) -> Verdict:
        """The user's tolerance is about floating-point values. Shapes and integers are judged as ever."""
        if self.tolerance is None:
            return judge.verdict(index, got, want)
        got = at_precision_of(want.value, got)
        if layout_fault(got, want):
            return judge.verdict(index, got, want)
        if got.is_floating_point() and judge.generated:
            judge = judge.held_to(self.tolerance.for_variation(self._growth(judge.calls[-1], index, want)))
        elif got.is_floating_point():
            judge = judge.held_to(self.tolerance)
        verdict = judge.verdict(index, got, want)
        eager_clips = any("quantize" in name for name in self.reference.usage.names)
        is_clipped = judge.generated and self.calibrated and not eager_clips and math.isfinite(verdict.error)
        return Verdict(caveat=_CLIPPED) if verdict.fault and is_clipped else verdict

    def _growth(self, call: BoundCall, index: int, want: Output) -> float:
        """How many times larger than the example's are a variation's inputs, or its output than the given."""
        pairs = [
            (magnitude(plain(new)), magnitude(plain(old)))
            for new, old in zip(call.leaves, self.calls[0].leaves, strict=True)
            if isinstance(new, torch.Tensor) and is_inexact(new)
        ]
        pairs += [(magnitude(want.value), old) for old in self._magnitudes[index : index + 1]]
        return max((new / old for new, old in pairs if old), default=1)

    def _graph_failed(self, call: BoundCall, error: GraphError, generated: bool) -> None:
        subject = f"{self.session.title} fails:" if error.kind == "error" else self.session.title
        leaves = zip(call.leaves, self.calls[0].leaves, strict=False)
        emptied = any(isinstance(new, torch.Tensor) and old.numel() > new.numel() == 0 for new, old in leaves)
        if generated and error.node and self.tolerated and self.tolerated(error.node):
            self.report.note(f"the graph's own check {error.node!r} stops {call.label}")
        elif generated and emptied and error.kind != "timeout":
            # Many of its kernels reject empty tensors. That is loud, and no fault of the graph.
            self.report.note(f"{self.session.title} cannot run {call.label}, which is empty")
        else:
            self._fail(call, f"{subject} {' '.join(str(error).split())}")
            self.report.failed_node = error.node

    def _fail(self, call: BoundCall, fault: str) -> None:
        self.report.failure = f"on {call.label}, {fault}"
        self.report.failed_input, self.failed_call = call.label, call
        self.report.failed_shapes = [tuple(x.shape) for x in call.feed(self.session.inputs)]
