"""Traces a model, as often as it takes, and returns its ONNX graph."""

from __future__ import annotations

import dataclasses
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.capture.boundary import Call, name_outputs
from exportsafe.capture.conversion import has_source, is_converted
from exportsafe.capture.inputs import Inputs
from exportsafe.capture.python import call as converted
from exportsafe.compat import torchlib
from exportsafe.errors import ExportError, Location, is_user_file, raised_at
from exportsafe.runtime import preserved
from exportsafe.structure import Signature, Spec, flatten_outputs
from exportsafe.tracing import scalars
from exportsafe.tracing.oracle import FixedSize
from exportsafe.tracing.paths import SAME_FORM, UNCONVERTED, join, notice_dropped, require
from exportsafe.tracing.program import Value
from exportsafe.tracing.runs import has_run, refuse_run
from exportsafe.tracing.session import tracing
from exportsafe.tracing.slots import Mismatch
from exportsafe.tracing.tensors import as_tensor, value_of
from exportsafe.tracing.trace import Lessons, Restart, Settings, Trace
from exportsafe.tracing.translate import Translator, forget_size_names

_MOST_ATTEMPTS = 200


@dataclass
class Captured:
    model: ir.Model
    signature: Signature
    applied: list[tuple[str, Location | None]]
    warnings: list[str]


def definition_of(model: Any) -> Location | None:
    code = getattr(getattr(model, "forward", model), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno)


def capture(
    model: Callable[..., Any], call: Call, settings: Settings, output_names: Sequence[str] | None = None
) -> Captured:
    lessons, warnings = Lessons(), list[str]()
    for _ in range(_MOST_ATTEMPTS):
        try:
            with preserved(model, watch_writes=False), tracing(settings, lessons) as trace:
                attempt = _Attempt(trace, model, call)
                try:
                    outputs = attempt.run()
                except FixedSize as error:
                    warnings += attempt.make_static(error)
                    continue
            captured = attempt.translate(outputs, output_names)
        except Restart:
            continue
        captured.warnings += warnings
        return captured
    raise ExportError(
        "the model's branches and loops did not settle on one graph", location=definition_of(model)
    )


class _Attempt:
    def __init__(self, trace: Trace, model: Callable[..., Any], call: Call) -> None:
        self.trace, self.model, self.call = trace, model, call
        self.inputs = Inputs(trace, call)
        self.spec: Spec | None = None
        if isinstance(model, torch.nn.Module):
            named = (*model.named_parameters(), *model.named_buffers())
            trace.weight_names = {id(tensor): name for name, tensor in named}
            trace.module_names = {id(module): name for name, module in model.named_modules()}
        trace.may_fork = self._answer_without_source
        if call.by_keys:
            trace.report("dict-input", definition_of(model))

    def run(self) -> list[Value]:
        try:
            leaves = join(self._run_once, final=True, outermost=True)
        except Mismatch as mismatch:
            cause, location = mismatch.args
            raise ExportError(
                f"after this branch the model's result is {cause}", SAME_FORM, "tensor-branch", location
            ) from None
        except ExportError:
            raise
        except Exception as error:
            notice_dropped(self.trace, error)
            cure = "check that the model runs eagerly on the example"
            raise ExportError(
                f"{type(error).__name__} while tracing: {error}", cure, location=raised_at(error)
            ) from error
        return [value_of(leaf) for leaf in leaves]

    def _run_once(self) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.inputs.arguments()
        result = converted(self.model)(*args, **kwargs)
        leaves, spec = flatten_outputs(result, (args, kwargs))
        if self.trace.has_runs:
            _refuse_runs(result)
        if not leaves:
            raise ExportError(
                "the model returns no tensor and no number",
                "return what the graph should compute",
                location=definition_of(self.model),
            )
        if self.spec not in (None, spec):
            self._refuse_structure()
        self.spec = spec
        return tuple(
            x
            if isinstance(x, torch.Tensor)
            else as_tensor(scalars.to_value(self.trace, getattr(x, "item", lambda x=x: x)()))
            for x in leaves
        )

    def _refuse_structure(self) -> None:
        detours = self.trace.units[0].detours()
        if any(not point.written or "-packages" in str(point.location) for point in detours):
            raise ExportError("the model's result has another structure there")  # not the user's to change
        raise Mismatch("of a different structure on each path")

    def _answer_without_source(self, condition: Any) -> bool | None:
        """Code that is not converted may have effects that one path would leave for the next."""
        frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        code = next((code for code in frames if is_user_file(code.co_filename)), None)
        if code is None or is_converted(code) or has_source(code):
            return None
        answer = self.trace.for_example(condition)
        if answer is None:
            cause = f"'{code.co_name}' branches on a tensor, and its source cannot be read"
            raise ExportError(
                cause, "define it in a file or a notebook cell, or use exportsafe.cond", "tensor-branch"
            )
        require(condition if answer else ~condition, f"{UNCONVERTED}: the function has no source")
        self.trace.notes[
            "limit", f"{self.trace.location()}: {UNCONVERTED}, because the function has no source"
        ] = None
        return answer

    def make_static(self, error: FixedSize) -> list[str]:
        """`Dim.AUTO` lets a size be fixed if the model needs that; any other declaration does not."""
        sources = [source for symbol in error.inputs for source in self.inputs.sources.get(symbol, ())]
        where = [f"axis {axis} of input {entry.name!r}" for entry, axis in sources]
        if not sources:
            raise error
        if not all(entry.axes[axis].optional for entry, axis in sources):
            error.cause = f"this line fixes {where[0]}, which was declared dynamic"
            raise error
        for entry, axis in sources:
            del entry.axes[axis]
        return [f"{error.location}: this line fixes {name}, so it is static in the graph" for name in where]

    def translate(self, outputs: list[Value], given_names: Sequence[str] | None) -> Captured:
        trace, call, spec = self.trace, self.call, self.spec
        assert spec is not None
        translator = Translator(trace)
        inputs = [translator.new_value(value.meta) for value in self.inputs.values]
        nodes, results = translator.translate(
            {v.id: x for v, x in zip(self.inputs.values, inputs, strict=True)}, outputs
        )
        forget_size_names(nodes)
        input_names = [entry.name for entry in call.inputs]
        output_names = name_outputs(spec, given_names, input_names)
        shapes = [*self.inputs.declared, *(value.meta.shape for value in outputs)]
        metas = [value.meta for value in (*self.inputs.values, *outputs)]
        for value, name, shape, meta in zip(
            (*inputs, *results), input_names + output_names, shapes, metas, strict=True
        ):
            sizes = [
                n if isinstance(n, int) else self.inputs.names.get(n, f"{name}_{axis}")
                for axis, n in enumerate(shape)
            ]
            value.name, value.shape = name, ir.Shape(sizes + [2] * meta.dtype.is_complex)
        graph = ir.Graph(
            inputs, results, nodes=nodes, initializers=translator.initializers, name="main_graph"
        )
        domains = {node.domain for node in ir.traversal.RecursiveGraphIterator(graph)}
        graph.opset_imports.update(dict.fromkeys(domains, 1) | {"": torchlib.LOWEST_OPSET})
        model = ir.Model(
            graph,
            ir_version=torchlib.IR_VERSION,
            producer_name="exportsafe",
            functions=list(translator.functions.values()),
        )
        is_complex = [meta.dtype.is_complex for meta in metas]
        unstable = [text for kind, text in trace.notes if kind == "unstable"]
        signature = Signature(
            call.spec,
            spec,
            input_names,
            output_names,
            is_complex[: len(inputs)],
            is_complex[len(inputs) :],
            unstable,
            call.parameters,
        )
        model.metadata_props.update(signature.to_metadata())
        warnings = [text for kind, text in trace.notes if kind != "unstable"]
        return Captured(model, signature, list(trace.applied), warnings)


def _refuse_runs(result: Any) -> None:
    if has_run(result):
        refuse_run("returning it as an output")
    if dataclasses.is_dataclass(result):
        result = vars(result)
    for item in (
        result.values() if isinstance(result, dict) else result if isinstance(result, (list, tuple)) else ()
    ):
        _refuse_runs(item)
