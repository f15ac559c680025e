"""torch.onnx's translator: its operator library, type promotion and graph recorder."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnxscript.function_libs.torch_lib import ops as _registers_every_lowering  # noqa: F401
from onnxscript.function_libs.torch_lib import registration
from torch.onnx._internal.exporter import _building, _constants, _core, _tensors
from torch.onnx._internal.exporter._torchlib import _torchlib_registry
from torch.onnx._internal.fx.passes import type_promotion

LOWEST_OPSET: int = _constants.TORCHLIB_OPSET
DEFAULT_OPSET: int = max(torch.onnx._constants.ONNX_DEFAULT_OPSET, LOWEST_OPSET)
IR_VERSION: int = _constants.ONNX_IR_VERSION
EXPORTABLE_MODULE: Any = getattr(torch.onnx, "ExportableModule", ())  # older releases lack it
TorchTensor = _core.TorchTensor
onnx_dtype = getattr(_core, "torch_dtype_to_onnx_dtype", None) or _core._torch_dtype_to_onnx_dtype  # type: ignore[attr-defined]


@functools.cache
def _torch_lowerings() -> dict[Any, list[Any]]:
    table: dict[Any, list[Any]] = {}
    for entry in _torchlib_registry.get_torchlib_ops():
        table.setdefault(entry.fx_target, []).append(entry)
    return table


def _since(entry: Any) -> int:
    return getattr(entry, "opset_introduced", LOWEST_OPSET)  # torch 2.7 has one opset


def stock_lowering(op: Any, opset: int, is_complex: bool) -> Callable[..., Any] | None:
    """The function that torch.onnx would translate `op` with, without building its whole registry."""
    own = [e for e in _torch_lowerings().get(op, ()) if _since(e) <= opset and e.is_complex == is_complex]
    if own:
        return max(own, key=_since).onnx_function
    if op.name() not in registration.default_registry:
        return None
    entry = registration.default_registry[op.name()]
    return next(iter(entry.complex if is_complex else entry.overloads), None)


@functools.cache
def _promotion_table() -> Any:
    return type_promotion.TypePromotionTable()


def promoted_dtypes(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int | str, torch.dtype]:
    """The dtype to which torch casts each argument, by position or name."""
    rule = _promotion_table().get_rule(op.overloadpacket)
    if rule is None:
        return {}
    found = rule.preview_type_promotion(tuple(args), kwargs)
    return {**found.args_dtypes, **found.kwargs_dtypes}


@functools.cache
def _opset(version: int) -> Any:
    return onnxscript.values.Opset("", version)


def new_value(opset: int) -> ir.Value:
    """Lowerings do arithmetic on their arguments, which a plain `ir.Value` does not support."""
    return _tensors.SymbolicTensor(_opset(opset))


def run_lowering(
    function: Callable[..., Any], args: Any, kwargs: Any, opset: int
) -> tuple[Any, list[ir.Node], list[ir.Function]]:
    """Calls a lowering, and returns its result with the nodes and functions that it made."""
    recorder = _building.OpRecorder(_opset(opset), {})  # type: ignore[abstract]
    with onnxscript.evaluator.default_as(recorder):
        result = function(*args, **kwargs)
    functions = [
        f if isinstance(f, ir.Function) else ir.serde.deserialize_function(f.to_function_proto())
        for f in recorder.functions.values()
    ]
    return result, recorder.nodes, functions


def running_recorder() -> tuple[list[ir.Node], dict[Any, Any], int]:
    """The nodes, functions and opset of the lowering that plain torch.onnx.export is running."""
    recorder = _core.current_tracer
    assert recorder is not None
    return recorder.nodes, recorder.functions, recorder.opset.version


def has_session(program: torch.onnx.ONNXProgram) -> bool:
    """Whether it has been run, and so holds a copy of its weights in ONNX Runtime."""
    return program._inference_session is not None
