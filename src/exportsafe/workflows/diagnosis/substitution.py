"""Convicts single calls. The model runs eagerly, but for one call whose result comes from its stock graph:
if the model's outputs then go wrong, that call alone is to blame, and the probe is the evidence."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch

from exportsafe.checking import operators
from exportsafe.checking.calls import spoken_name
from exportsafe.checking.comparison import distance, dtype_name
from exportsafe.checking.limits import deadline
from exportsafe.compat.stock import was_captured
from exportsafe.runtime.quiet import first_line
from exportsafe.runtime.session import GraphError, Switchboard, plain
from exportsafe.workflows.diagnosis.findings import EXPORT, LOAD, RUN, WRONG
from exportsafe.workflows.diagnosis.probes import EXAMPLE, EXTREME, NON_FINITE, Probe
from exportsafe.workflows.diagnosis.replay import Exporter, Replay
from exportsafe.workflows.diagnosis.sites import Census, Line, Site, SiteWatcher, line_of, tensors_in
from exportsafe.workflows.diagnosis.trials import Fault, mismatch, runtime_message

_BUNDLE = 32
_SECONDS = 120  # for the calls that no pattern suspects, and again for the probes


class _Hybrid(SiteWatcher):
    """Afterwards `moved` tells how far each call's result was from eager's, and `broken` which had none."""

    def __init__(self, model: Any, replays: dict[Hashable, Replay], board: Switchboard) -> None:
        super().__init__(model)
        self.replays, self.board = replays, board
        self.moved: dict[Hashable, float] = {}
        self.broken: dict[Hashable, tuple[str, str]] = {}

    def at_site(self, key: tuple[Any, ...], leaves: list[Any], call: Callable[[], Any]) -> Any:
        replay = self.replays.get(key)
        if replay is None or not replay.fits(leaves):
            return call()
        inputs, result = replay.inputs(leaves), call()
        results = tensors_in(result)
        wanted = [*results, *(leaves[index] for index in replay.site.written)]
        try:
            got = self.board.run(replay.path, [inputs[index] for index in replay.used])
        except GraphError as error:
            if all(x.numel() for x in (*inputs, *wanted)):  # many kernels reject empty tensors, loudly
                self.broken[key] = RUN, f"fails in ONNX Runtime: {runtime_message(error)}"
            return result
        have, want = (
            [f"{dtype_name(x.dtype)}{list(x.shape)}" for x in xs] for xs in (got, map(plain, wanted))
        )
        if have != want:
            if any(x.numel() for x in (*got, *wanted)):
                self.broken[key] = WRONG, f"gives {', '.join(have)}, but eager gives {', '.join(want)}"
            return result
        if replay.site.is_random or any(x.requires_grad and x.grad_fn for x in wanted):
            return result
        for index, (new, old) in enumerate(zip(got, wanted, strict=True)):
            gap = distance(new, plain(old))
            if not gap.any():
                continue
            self.moved[key] = float((gap / (plain(old).double().abs() + 1e-30)).nan_to_num(1).max())
            new = (torch.view_as_complex(new) if old.is_complex() else new).to(old.device)
            if index >= len(results) or not operators.shares_memory(old, leaves):
                old.copy_(new)
            elif result is old and not replay.site.written:
                result = new
        return result


class Substitution:
    """Fills `faults`, one for each line.

    Args:
        suspects: the lines on which a pattern applied.
        settled: lines that need no further evidence.
    """

    def __init__(
        self,
        model: Any,
        census: Census,
        board: Switchboard,
        suspects: Collection[Line],
        settled: Collection[Line],
    ) -> None:
        self.model, self.reference, self.board, self.suspects = model, census.reference, board, suspects
        self.faults: dict[Line, Fault] = {}
        self.cut_short = self._trusts_extremes = False
        self.replays = {
            key: Replay(site, guess=line_of(site.location) in suspects)
            for key, site in census.sites.items()
            if line_of(site.location) not in settled
        }

    def _is_suspect(self, replay: Replay) -> bool:
        return line_of(replay.site.location) in self.suspects

    def _convict(self, replay: Replay, kind: str, evidence: str, probe: Probe | None = None) -> None:
        site = replay.site
        fault = Fault(kind, evidence, site.location, probe, site.function)
        self.faults.setdefault(line_of(site.location), fault)

    def export(self, exporter: Exporter, alone: Callable[[Site], bool], exports: bool, loads: bool) -> None:
        """`alone` picks calls that are likely to fail. `exports` and `loads` are about the whole model."""
        replays = sorted(self.replays.values(), key=lambda replay: not self._is_suspect(replay))
        groups = [[replay] for replay in replays if not exports and alone(replay.site)]
        rest = [replay for replay in replays if [replay] not in groups]
        groups += [rest[start : start + _BUNDLE] for start in range(0, len(rest), _BUNDLE)]
        end = time.perf_counter() + _SECONDS
        for planned in groups:
            group = [replay for replay in planned if line_of(replay.site.location) not in self.faults]
            if not group:
                continue
            if time.perf_counter() > end and not self._is_suspect(group[0]):
                self.cut_short = True
                break
            for replay, error in exporter.export(group):
                if not exports and (was_captured(error) or self._is_suspect(replay)):
                    name = spoken_name(replay.site.function)
                    evidence = f"Exported on its own, {name} fails with {first_line(error)}"
                    self._convict(replay, EXPORT, evidence)
        for replay in (replay for replay in replays if replay.path):
            try:
                self.board.open(replay.path)
            except GraphError as error:
                replay.path, name = "", spoken_name(replay.site.function)
                if not loads:
                    self._convict(replay, LOAD, f"The graph of {name} is refused: {runtime_message(error)}")

    def try_probes(self, example: Probe, probes: list[Probe], known_to_fail: bool) -> None:
        """`known_to_fail` says that the whole stock graph goes wrong on these, so any line may be why."""
        self._trusts_extremes = known_to_fail
        end = time.perf_counter() + _SECONDS
        for probe in probes:
            if time.perf_counter() > end:
                self.cut_short = True
                return
            chosen = {key: replay for key, replay in self.replays.items() if self._suits(replay, probe)}
            if chosen and len(probe.calls) == 1:
                self._try(example, probe, chosen)

    def _suits(self, replay: Replay, probe: Probe) -> bool:
        """NaN and infinity are data with missing values. Deep inside a model they would blame every layer."""
        if not replay.path or line_of(replay.site.location) in self.faults:
            return False
        if probe.kind == NON_FINITE and not replay.site.reads_input:
            return False
        return (
            not probe.unusual or self._is_suspect(replay) or (self._trusts_extremes and probe.kind == EXTREME)
        )

    def _try(self, example: Probe, probe: Probe, chosen: dict[Hashable, Replay]) -> None:
        wrong, together = self._run(example, probe, chosen)
        for key, (kind, text) in together.broken.items():
            # With other calls replaced, this one may have had arguments that the model never gives it.
            if key in self._run(example, probe, {key: chosen[key]})[1].broken:
                name = spoken_name(chosen[key].site.function)
                if self._is_suspect(chosen[key]) or kind == WRONG or probe.kind == EXAMPLE or probe.resized:
                    self._convict(chosen[key], kind, f"On {probe.label}, the graph of {name} {text}", probe)
        for key in sorted(together.moved, key=lambda key: -together.moved[key]) if wrong else ():
            replay = chosen[key]
            if self._suits(replay, probe) and (alone := self._run(example, probe, {key: replay})[0]):
                name = spoken_name(replay.site.function)
                evidence = f"On {probe.label}, with only {name} taken from the stock graph, {alone}."
                self._convict(replay, WRONG, evidence, probe)

    def _run(
        self, example: Probe, probe: Probe, replays: dict[Hashable, Replay]
    ) -> tuple[str | None, _Hybrid]:
        hybrid = _Hybrid(self.model, replays, self.board)
        limit = 60 + 100 * self.reference.seconds  # a wrong value may keep a loop going
        run = self.reference.run(probe.calls, lambda: deadline(limit), lambda: hybrid)
        if not hybrid.moved:
            return None, hybrid
        if run.error is not None:
            return f"the model then fails with {first_line(run.error)}", hybrid
        outputs = [output.value for output in run.results[-1]]
        return mismatch(self.reference, probe, example.calls[0], lambda: outputs), hybrid
