"""From a model to its finished ONNX graph, in memory."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import torch

from exportsafe import graph
from exportsafe.capture.boundary import Call
from exportsafe.capture.model import capture, definition_of
from exportsafe.compat import torchlib
from exportsafe.errors import ExportError, Location
from exportsafe.patterns.catalogue import rules
from exportsafe.runtime.report import Report
from exportsafe.tracing.trace import Settings, Survey

_MOST_SHOWN = 5  # places for one pattern


@dataclass(frozen=True)
class Applied:
    """A pattern that the export used, and where."""

    pattern: str
    location: Location | None

    def __str__(self) -> str:
        return f"{self.pattern} at {self.location}" if self.location else self.pattern


class Program(torch.onnx.ONNXProgram):
    """An `ONNXProgram` that also tells how it was made.

    Attributes:
        applied: the patterns that were applied.
        warnings: where the graph is less precise than eager, or accepts fewer inputs.
        report: the verification's report, or None if the file was not verified.
    """

    def __init__(
        self, model: ir.Model, applied: list[Applied], warnings: list[str], target: str = "cpu"
    ) -> None:
        super().__init__(model, None)
        self.applied, self.warnings, self._target = applied, warnings, target
        self.report: Report | None = None

    def optimize(self) -> None:
        """Runs the exact optimizer, in place of torch.onnx's."""
        graph.optimize(self.model)
        graph.legalize(self.model, self._target)

    def summary(self) -> str:
        places: dict[str, dict[str, None]] = {}
        for entry in self.applied:
            places.setdefault(entry.pattern, {})[str(entry.location or "the model")] = None
        lines = [] if places else ["no pattern was needed"]
        for pattern, found in places.items():
            more = f" and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
            lines.append(f"applied {pattern} at {', '.join(list(found)[:_MOST_SHOWN])}{more}")
        text = "\n".join(f"[exportsafe] {line}" for line in lines)
        return f"{text}\n{'[exportsafe] not verified' if self.report is None else self.report}"


def build(
    model: Callable[..., Any],
    call: Call,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    optimize: bool = True,
    disable: Collection[str] = (),
    target: str = "cpu",
    translations: Mapping[Any, Callable[..., Any]] | None = None,
    survey: Survey | None = None,
) -> Program:
    opset = torchlib.DEFAULT_OPSET if opset is None else opset
    graph.check_opset(opset)
    if target not in graph.TARGETS:
        raise ValueError(f"target must be one of {', '.join(graph.TARGETS)}, not {target!r}")
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    settings = Settings(
        max(opset, torchlib.LOWEST_OPSET), target, *rules(disabled), dict(translations or {}), disabled
    )
    settings.survey = survey
    captured = capture(model, call, settings, output_names)
    try:
        graph.set_opset(captured.model, settings.opset)
        if optimize:
            graph.optimize(captured.model)
        graph.set_opset(captured.model, opset)
    except graph.OpsetError as error:
        location = error.node.meta.get("location") if error.node else None
        raise ExportError(str(error), "choose another opset_version", location=location) from None
    applied = [Applied(*entry) for entry in captured.applied]
    applied += [
        Applied("missing-kernel", place)
        for place in dict.fromkeys(
            node.meta.get("location") for node in graph.unsupported(captured.model, target)
        )
    ]
    notes = graph.legalize(captured.model, target)
    for node in graph.unsupported(captured.model, target) if target != "portable" else ():
        cause = f"ONNX Runtime has no kernel for {node.op_type} with these dtypes at opset {opset}"
        raise ExportError(
            cause, "use another dtype or opset_version", "missing-kernel", node.meta.get("location")
        )
    return Program(captured.model, applied, [*captured.warnings, *dict.fromkeys(map(str, notes))], target)


def build_with_torchscript(
    model: Any,
    call: Call,
    output_names: Sequence[str] | None,
    opset: int | None,
    dynamic_axes: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Program:
    from exportsafe import legacy

    axes: dict[str, Any] = {
        name: entry for name, entry in (dynamic_axes or {}).items() if name in (output_names or ())
    }
    for entry in call.inputs:
        axes[entry.name] = {axis: size.name or f"{entry.name}_{axis}" for axis, size in entry.axes.items()}
    names: dict[str, Any] = {
        "input_names": [entry.name for entry in call.inputs],
        "output_names": output_names,
    }
    buffer = io.BytesIO()
    try:
        legacy.export(
            model,
            call.args,
            buffer,
            verify=False,
            kwargs=call.kwargs,
            opset_version=opset,
            dynamic_axes=axes,
            **names,
            **options,
        )
    except legacy.ExportError as error:
        crash = error.crash
        if crash is None or not crash.file:
            raise ExportError(str(error), "export with dynamo=True", location=definition_of(model)) from error
        raise ExportError(
            crash.cause, crash.cure, location=Location(crash.file, crash.line or 0, crash.module or "")
        ) from error
    return Program(ir.from_proto(onnx.load_from_string(buffer.getvalue())), [], [])
