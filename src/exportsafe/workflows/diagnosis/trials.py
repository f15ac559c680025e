"""Holds a graph, or a stand-in for one, to the eager model on one probe."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.checking.judge import Judge
from exportsafe.checking.reference import Reference
from exportsafe.errors import Location
from exportsafe.runtime.binding import BindingError, BoundCall, bind, parameter_names
from exportsafe.runtime.quiet import shortened
from exportsafe.runtime.session import GraphError, Session
from exportsafe.workflows.diagnosis.findings import RUN, WRONG
from exportsafe.workflows.diagnosis.probes import EXAMPLE, NON_FINITE, Probe

_NOTICEABLE = 0.01


@dataclass(frozen=True)
class Fault:
    """Something that the stock exporter was seen to get wrong.

    Attributes:
        kind: as in `Finding`.
        operation: the torch function at fault, if it is one function.
        pattern: the pattern, where the kind of fault alone decides it.
    """

    kind: str
    evidence: str
    location: Location | None = None
    probe: Probe | None = None
    operation: Any = None
    pattern: str | None = None


def runtime_message(error: GraphError) -> str:
    """Without the codes, paths and C++ signatures that ONNX Runtime puts around it."""
    text = " ".join(str(error).split()).rpartition("Status Message: ")[2]
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", text)
    return shortened(re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)? (?=[A-Za-z])", "", text))


def mismatch(
    reference: Reference, probe: Probe, example: BoundCall, compute: Callable[[], list[torch.Tensor]]
) -> str | None:
    """How the outputs that `compute` gives for the probe's last call are wrong, if they are."""
    run = reference.run(probe.calls)
    if run.error is not None:
        return None
    got, want = compute(), run.results[-1]
    judge, close_judge = (
        Judge(reference, probe.calls, example, generated=flag, random=run.random, unstable=(), rerun=compute)
        for flag in (probe.kind != EXAMPLE, False)
    )
    if len(got) != len(want):
        return None if judge.count_is_open(want) else f"there are {len(got)} outputs instead of {len(want)}"
    for index, (have, expected) in enumerate(zip(got, want, strict=True)):
        fault = judge.verdict(index, have, expected).fault
        if not fault and probe.unusual and (probe.kind == NON_FINITE or expected.value.isfinite().all()):
            # These probes look for lost digits and lost NaN, which the leniency for generated inputs hides.
            verdict = close_judge.verdict(index, have, expected)
            fault = verdict.fault if verdict.error > _NOTICEABLE else None
        if fault:
            return f"{'the output' if len(got) == 1 else f'output {index}'} {fault}"
    return None


class GraphTrial:
    """A whole ONNX file, beside the model."""

    def __init__(self, model: Any, session: Session, example: BoundCall) -> None:
        self.session, self.example, self.parameters = session, example, parameter_names(model)
        self.reference = Reference(model, session)
        self.reference.run_given([example])

    def fault(self, probe: Probe) -> Fault | None:
        def compute() -> list[torch.Tensor]:
            self.session.reset()
            calls = [bind(self.session, *call.arguments(), self.parameters) for call in probe.calls]
            timeout = 30 + 100 * self.reference.seconds
            return [self.session.run(call.feed(self.session.inputs), timeout) for call in calls][-1]

        try:
            wrong = mismatch(self.reference, probe, self.example, compute)
        except GraphError as error:
            return Fault(RUN, f"On {probe.label}, ONNX Runtime fails: {runtime_message(error)}", probe=probe)
        except BindingError as error:
            return Fault(WRONG, f"On {probe.label}, {error}.", probe=probe)
        return Fault(WRONG, f"On {probe.label}, {wrong}.", probe=probe) if wrong else None
