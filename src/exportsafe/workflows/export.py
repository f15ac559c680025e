"""Exports an unmodified model, and proves the file against it."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from exportsafe import graph, runtime
from exportsafe.capture.boundary import Call, describe_call
from exportsafe.capture.model import definition_of
from exportsafe.capture.programs import unpack_program
from exportsafe.compat.releases import old_runtime_advice
from exportsafe.errors import Location
from exportsafe.runtime.session import Providers, require
from exportsafe.workflows.building import Program, build, build_with_torchscript
from exportsafe.workflows.verify import VerificationError, verify_export

TORCHSCRIPT_OPTIONS = {"training", "operator_export_type", "do_constant_folding", "custom_opsets"}
TORCHSCRIPT_OPTIONS |= {"export_modules_as_functions", "autograd_inlining"}
_WITHOUT_EFFECT = {"profile", "dump_exported_program", "fallback"}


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
    dynamo: bool = True,
    external_data: bool = True,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
    optimize: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    report: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    verify: bool = True,
    providers: Providers | None = None,
    disable: Collection[str] = (),
    target: str = "cpu",
    **options: Any,
) -> Program:
    """Exports a model to ONNX. Takes the arguments of `torch.onnx.export`, and these:

    Args:
        verify: run the file in ONNX Runtime and compare it with the eager model, on the example and on
            variations of it.
        providers: ONNX Runtime's execution providers to verify with. One that cannot be used is an error.
        disable: ids of patterns not to apply.
        target: where the graph should be fast: "cpu", "cuda", or "portable" for plain standard operators.

    Returns:
        An `ONNXProgram`, whose `applied` lists the patterns and whose `report` is the verification's.

    Raises:
        ExportError: the model cannot be exported faithfully. Any earlier file at `f` is left as it was.
    """
    check_options(model, f, options)
    if isinstance(model, torch.export.ExportedProgram):
        model, args, kwargs, dynamic_shapes = unpack_program(model, args, kwargs)
    elif getattr(model, "training", False) and _depends_on_mode(model):
        warnings.warn(
            "the model is in training mode, and is exported as such; call model.eval() first", stacklevel=2
        )
    if verify and (providers is not None or runtime.available()):
        require()
        runtime.warm_up()
    elif verify:
        warnings.warn(
            "the file is unverified, since ONNX Runtime is missing: install exportsafe[cpu] or [gpu]",
            stacklevel=2,
        )
        verify = False

    call = describe_call(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes, output_names)
    if dynamo:
        program = build(
            model, call, output_names, opset_version, optimize, disable, target, custom_translation_table
        )
    else:
        options = {name: options[name] for name in options.keys() & TORCHSCRIPT_OPTIONS}
        program = build_with_torchscript(model, call, output_names, opset_version, dynamic_axes, options)

    def check(path: Path) -> None:
        if verify:
            _verify(program, model, call, path, providers)

    layout = {
        "external_data": bool(external_data),
        "keep_initializers_as_inputs": keep_initializers_as_inputs,
    }
    _write(program.model, f, layout, export_params, check if verify else None)
    for text in program.warnings:
        warnings.warn(text, stacklevel=2)
    if report:
        Path(artifacts_dir).mkdir(parents=True, exist_ok=True)
        Path(artifacts_dir, "exportsafe_report.txt").write_text(program.summary() + "\n", encoding="utf-8")
    if verbose is not False:
        print(program.summary())
    return program


def check_options(model: Any, f: Any, options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - TORCHSCRIPT_OPTIONS - _WITHOUT_EFFECT):
        raise TypeError(f"export() got an unexpected keyword argument {unknown[0]!r}")
    if not callable(model):
        raise TypeError(
            f"model must be a module, a function or an ExportedProgram, not {type(model).__name__}"
        )
    if isinstance(f, (str, os.PathLike)):
        graph.check_destination(Path(f).absolute())
    elif f is not None and not hasattr(f, "write"):
        raise TypeError(f"f must be a path, a binary file or None, not {type(f).__name__}")
    for name in sorted(options.keys() & _WITHOUT_EFFECT):
        if options[name]:
            warnings.warn(f"{name}=True has no effect in exportsafe.export", stacklevel=3)


def _depends_on_mode(model: Any) -> bool:
    """Only then is the warning worth reading."""

    def depends(module: torch.nn.Module) -> bool:
        rate = getattr(module, "dropout", None)
        drops = "drop" in type(module).__name__.lower() or (isinstance(rate, float) and rate > 0)
        return module.training and (drops or getattr(module, "track_running_stats", False))

    return isinstance(model, torch.nn.Module) and any(map(depends, model.modules()))


def _write(
    model: ir.Model, f: Any, layout: dict[str, bool], with_weights: bool, check: Callable[[Path], None] | None
) -> None:
    """Nothing reaches `f` before the check has passed."""
    is_path = isinstance(f, (str, os.PathLike))
    if check and not (is_path and with_weights):
        with (
            tempfile.TemporaryDirectory() as folder,
            graph.save(model, Path(folder, "model.onnx"), external_data=True) as staged,
        ):
            check(staged)
    if is_path:
        with graph.save(model, f, include_initializers=with_weights, **layout) as staged:
            if check and with_weights:
                check(staged)
    elif f is not None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            _write(model, path, layout | {"external_data": False}, with_weights, None)
            if len(os.listdir(folder)) > 1:
                raise ValueError("a model of over 2 GiB needs a path, so that its weights can lie beside it")
            f.write(path.read_bytes())


def _verify(program: Program, model: Any, call: Call, path: Path, providers: Providers | None) -> None:
    nodes = {node.name: node for node in ir.traversal.RecursiveGraphIterator(program.model.graph)}

    def is_check(name: str) -> bool:
        """A graph that stops with its own message on some input is limited, but not wrong."""
        if name in nodes and nodes[name].meta.get("check"):
            program.warnings += [
                text
                for text in [f"the graph rejects an input that eager accepts: {name}"]
                if text not in program.warnings
            ]
            return True
        return False

    program.report = verify_export(
        model, path, call.args, call.kwargs, providers=providers, admissible=call.admits, tolerated=is_check
    )
    if not program.report:
        failed = nodes.get(program.report.failed_node)
        location = (failed.meta.get("location") if failed else None) or definition_of(model)
        if departure := program.report.departure:
            location = Location(departure.file, departure.line)
        raise VerificationError(
            program.report,
            old_runtime_advice() or "write that part with other operators, and report this as a bug",
            location=location,
        )
