"""Opens a file in a runtime, also where ONNX Runtime's CPU provider stands in for the file's own."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import onnx_ir as ir

from exportsafe.graph import OLDEST_REWRITTEN_OPSET
from exportsafe.graph.editing import Builder, Replacement, apply, sweep
from exportsafe.graph.inference import Inference
from exportsafe.graph.values import DType, opset_of
from exportsafe.runtime.engines.onnxruntime import CPU
from exportsafe.runtime.session import GraphError, Providers, Session
from exportsafe.structure import Deployment
from exportsafe.structure.deployment import FINITE
from exportsafe.targets import TARGETS
from exportsafe.targets.legalizer import legalize
from exportsafe.workflows import files

_REMOTE = "AzureExecutionProvider"  # every build lists it, and it computes nothing


def open_session(path: str | os.PathLike[str], providers: Providers | None, **options: Any) -> Session:
    """A file for another target may lack the CPU's kernels or workarounds. A copy that has them is run."""
    names = {entry if isinstance(entry, str) else entry[0] for entry in providers or ()}
    if not names <= {CPU, _REMOTE}:
        return Session(path, providers, **options)
    try:
        session = Session(path, providers, **options)
    except GraphError:
        if (model := _for_the_cpu(path)) is None:
            raise
    else:
        target = TARGETS.get(session.deployment.target)
        is_fit = target is None or (target.guards is TARGETS["cpu"].guards and not target.on_gpu)
        if is_fit or not (model := _for_the_cpu(path)):
            return session
        session.close()
    with contextlib.ExitStack() as stack:
        session = Session(stack.enter_context(files.staged(model)), providers, **options)
        session.resources = stack.pop_all()
    return session


def _for_the_cpu(path: str | os.PathLike[str]) -> ir.Model | None:
    try:
        model = ir.load(path)
    except Exception:
        return None  # the runtime's own error says more
    return fitted_to_the_cpu(model)


def fitted_to_the_cpu(model: ir.Model) -> ir.Model | None:
    """Changes the model. None if it was made for the CPU, or cannot be changed."""
    deployment = Deployment.from_metadata(model.metadata_props)
    if deployment.target == "cpu" or opset_of(model) < OLDEST_REWRITTEN_OPSET:
        return None
    if deployment.target in TARGETS and TARGETS[deployment.target].on_gpu:
        inference = Inference(opset_of(model))
        sweep(model.graph, inference, lambda node: apply(_sum_accurately, node, inference))
    legalize(model, assume_finite=FINITE in deployment.assumed)
    return model


def _sum_accurately(op: Builder, node: Any) -> Replacement:
    """A file for a GPU counts on sums being taken as trees. The CPU adds one by one."""
    if node.op_type not in ("ReduceSum", "ReduceMean") or node.inputs[0].dtype != DType.FLOAT:
        return None
    (total,) = op.again(op.Cast(node.inputs[0], to=DType.DOUBLE), *node.inputs[1:])
    return op.Cast(total, to=DType.FLOAT)
