"""Exports an unmodified model, and proves the file against it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from exportsafe import graph, runtime
from exportsafe.capture.boundary import Call, describe_call
from exportsafe.capture.model import capture, definition_of
from exportsafe.compat import torchlib
from exportsafe.errors import ExportError, Location
from exportsafe.patterns.catalogue import rules
from exportsafe.runtime.report import Report
from exportsafe.runtime.session import Providers
from exportsafe.tracing.trace import Settings
from exportsafe.workflows.verify import VerificationError, verify_export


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
        report: the verification's report, or None if the file was not verified.
    """

    applied: list[Applied]
    report: Report | None = None

    def optimize(self) -> None:
        graph.optimize(self.model)
        graph.legalize(self.model)


def export(
    model: Any,
    args: Any = (),
    f: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    external_data: bool = True,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
    optimize: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    dynamo: bool = True,
    verify: bool = True,
    providers: Providers | None = None,
    disable: Collection[str] = (),
    target: str = "cpu",
) -> Program:
    started = time.process_time()
    opset = torchlib.DEFAULT_OPSET if opset_version is None else opset_version
    if verify and runtime.available():
        runtime.warm_up()
    call = describe_call(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes, output_names)
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    settings = Settings(
        max(opset, torchlib.LOWEST_OPSET),
        target,
        *rules(disabled),
        dict(custom_translation_table or {}),
        disabled,
    )
    captured = capture(model, call, settings, output_names)
    graph.set_opset(captured.model, settings.opset)
    if optimize:
        graph.optimize(captured.model)
    graph.set_opset(captured.model, opset)
    notes = [*captured.warnings, *dict.fromkeys(map(str, graph.legalize(captured.model, target)))]
    program = Program(captured.model, None)
    program.applied = [Applied(*entry) for entry in captured.applied]
    for note in notes:
        warnings.warn(note, stacklevel=2)
    with (
        tempfile.TemporaryDirectory() as folder,
        graph.save(program.model, f or Path(folder, "model.onnx"), external_data=external_data) as staged,
    ):
        if verify:
            program.report = verify_export(
                model, staged, call.args, call.kwargs, providers=providers, admissible=call.admits
            )
            if not program.report:
                raise VerificationError(program.report, location=definition_of(model))
    return program
