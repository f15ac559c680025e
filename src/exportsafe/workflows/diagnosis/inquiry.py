"""Gathers the evidence: from the stock graph as a whole, from the model's Python, and from single calls."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from exportsafe.capture.boundary.example_call import ExampleCall
from exportsafe.capture.model import definition_of
from exportsafe.checking.reference import Reference
from exportsafe.compat.stock import quoted_frames, was_captured
from exportsafe.errors import Location, caller, raised_at
from exportsafe.runtime.quiet import causes, first_line, silenced
from exportsafe.runtime.session import GraphError, Providers, Session, Switchboard
from exportsafe.source_files import is_user_file
from exportsafe.workflows.diagnosis import python_code
from exportsafe.workflows.diagnosis.findings import EXPORT, LOAD, WRONG, Diagnosis
from exportsafe.workflows.diagnosis.probes import NON_FINITE, Probe, example_of
from exportsafe.workflows.diagnosis.replay import Exporter
from exportsafe.workflows.diagnosis.rewriting import Rewriting
from exportsafe.workflows.diagnosis.sites import Census, Line, line_of
from exportsafe.workflows.diagnosis.substitution import Substitution
from exportsafe.workflows.diagnosis.trials import Fault, GraphTrial, runtime_message
from exportsafe.workflows.files import as_binary_file


@dataclasses.dataclass
class Inquiry:
    """Attributes:
    stopped: why the stock exporter gave no graph that loads.
    failures: the probes on which its graph goes wrong.
    faults: what has been pinned to a line.
    """

    model: Any
    call: ExampleCall
    ours: Rewriting
    reference: Reference
    probes: list[Probe]
    providers: Providers | None
    folder: str
    captured: bool = True
    stopped: Fault | None = None
    failures: list[Fault] = dataclasses.field(default_factory=list)
    faults: dict[Line, Fault] = dataclasses.field(default_factory=dict)
    ours_is_right: dict[Probe, bool] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def try_stock_graph(self, export: Callable[[], Any]) -> None:
        path = os.path.join(self.folder, "stock.onnx")
        try:
            program = export()
            with silenced():
                program.save(path, external_data=True)
        except Exception as error:
            self.captured = was_captured(error)
            evidence = f"torch.onnx.export fails with {first_line(error)}"
            self.stopped = Fault(EXPORT, evidence, _failing_line(error))
            return
        try:
            session = Session(path, self.providers, isolated=True)
        except GraphError as error:
            self.stopped = Fault(LOAD, f"The graph is refused: {runtime_message(error)}")
            return
        with contextlib.closing(session):
            trial = GraphTrial(self.model, session, example_of(self.call))
            probes = [probe for probe in self.probes if self.ours.suspects or probe.kind != NON_FINITE]
            self.failures = [fault for probe in probes if (fault := trial.fault(probe))]

    def _add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(line_of(fault.location), fault)

    def _failure(self, suits: Callable[[Probe], bool]) -> Fault | None:
        return next((fault for fault in self.failures if fault.probe and suits(fault.probe)), None)

    def examine_python(self, census: Census) -> None:
        """Where there is a stock graph, it must have been seen to fail in a way that fits."""
        ours = self.ours
        if not self.captured:
            self._add(python_code.conversions(census, ours.applied, ours.traced))
        for faults, seen in (
            (python_code.frozen_sizes(ours.applied), self._failure(lambda probe: probe.resized)),
            (python_code.state_writes(ours.state, census), self._failure(lambda probe: len(probe.calls) > 1)),
        ):
            if self.stopped:
                self._add(faults)
            elif seen:
                self._add(dataclasses.replace(seen, location=x.location, pattern=x.pattern) for x in faults)
        if self.stopped and self.stopped.location:
            line = line_of(self.stopped.location)
            known = self.faults.get(line)
            location = census.lines.get(line) or (known.location if known else self.stopped.location)
            self.faults[line] = dataclasses.replace(
                self.stopped, location=location, pattern=known.pattern if known else None
            )
        elif self.stopped and not self.captured and self.call.by_keys:
            self._add([dataclasses.replace(self.stopped, location=self._entrance(), pattern="dict-input")])

    def examine_calls(self, census: Census, options: dict[str, Any]) -> None:
        exports = self.stopped is None or self.stopped.kind != EXPORT
        probes = [fault.probe for fault in self.failures if fault.probe]
        if self.stopped:  # NaN in an input is the least of this model's troubles
            probes = [probe for probe in self.probes if probe.kind != NON_FINITE]
        if not (probes := self._fair(probes)):
            return
        with contextlib.closing(Switchboard(self.providers)) as board:
            calls = Substitution(self.model, census, board, self.ours.suspects, set(self.faults))
            calls.export(
                Exporter(self.folder, options), self.ours.is_likely_error, exports, loads=self.stopped is None
            )
            calls.try_probes(self.probes[0], probes, known_to_fail=self.stopped is None)
        self._add(calls.faults.values())
        if calls.cut_short:
            self.notes.append("some calls were not tried on their own, to save time")
        if not exports:
            evidence = "exportsafe.export refuses this line too."
            self._add(Fault(EXPORT, evidence, error.location) for error in self.ours.refusals.values())

    def _entrance(self) -> Location | None:
        defined = definition_of(self.model)
        return defined if defined and is_user_file(defined.file) else caller()

    def place_the_rest(self) -> None:
        """A failure that no line explains goes to the suspects, or else to the model as a whole."""
        if any(not (fault.probe and fault.probe.unusual) for fault in self.faults.values()):
            return
        failure = self.stopped or self._failure(lambda probe: not probe.unusual)
        if failure is None:
            return
        tensors = [id(entry.example) for entry in self.call.inputs if isinstance(entry.example, torch.Tensor)]
        places = self.ours.likeliest_lines(failure.kind)
        if len(set(tensors)) < len(tensors) and failure.kind == WRONG:
            evidence = (
                f"{failure.evidence} The example passes one tensor twice, so one input is read for both."
            )
            failure, places = dataclasses.replace(failure, evidence=evidence), []
        location = next((x for x in places if is_user_file(x.file)), None) or self._entrance()
        self.faults[line_of(location)] = dataclasses.replace(failure, location=location)
        self.notes.append(
            "no single call shows the fault, so its line is the likeliest one, not a proven one"
        )

    def _try_our_graph(self, probes: Iterable[Probe]) -> None:
        untried = [probe for probe in dict.fromkeys(probes) if probe not in self.ours_is_right]
        if not untried or self.ours.program is None:
            return
        self.ours_is_right |= dict.fromkeys(untried, False)
        with (
            as_binary_file(self.ours.program) as staged,
            contextlib.suppress(GraphError),
            contextlib.closing(Session(staged, self.providers, isolated=True)) as session,
        ):
            trial = GraphTrial(self.model, session, example_of(self.call))
            self.ours_is_right |= {probe: trial.fault(probe) is None for probe in untried}

    def _fair(self, probes: list[Probe]) -> list[Probe]:
        """Without the unusual values that our graph gets wrong too: those are ONNX Runtime's limits."""
        self._try_our_graph(probe for probe in probes if probe.unusual)
        return [probe for probe in probes if not probe.unusual or self.ours_is_right.get(probe, True)]

    def diagnosis(self) -> Diagnosis:
        """Our own graph is tried on each fault's input before it is called a cure."""
        probes = [fault.probe or self.probes[0] for fault in self.faults.values()]
        self._try_our_graph(probes)
        findings = map(self.ours.finding, self.faults.values(), map(self.ours_is_right.get, probes))
        return Diagnosis(findings, self.notes)


def _failing_line(error: BaseException) -> Location | None:
    """From a traceback, or from the stack that torch quotes in its message."""
    for cause in reversed(causes(error)):
        if location := raised_at(cause):
            return location
    frames = [frame for cause in causes(error) for frame in quoted_frames(cause)]
    return next((Location(file, line) for file, line in reversed(frames) if is_user_file(file)), None)
