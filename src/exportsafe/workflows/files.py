"""Writes a graph where the user wants it, and gives ONNX Runtime a file that it can read."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from exportsafe import graph
from exportsafe.graph.saving import BINARY, file_format
from exportsafe.workflows.weights import without_data


@dataclass(frozen=True)
class Layout:
    """Where the weights go; the arguments of `graph.save`."""

    external_data: bool = True
    include_initializers: bool = True
    keep_initializers_as_inputs: bool = False


def write(model: ir.Model, f: Any, layout: Layout, check: Callable[[Path], None] | None = None) -> None:
    """`f` is a path, a binary file or None. Nothing reaches it before the check has passed."""
    if f is not None and layout.include_initializers and (missing := without_data(model)):
        raise ValueError(
            f"the weight {missing[0].name!r} is a meta or fake tensor, so it cannot be written; export with "
            "f=None, then call apply_weights(state_dict) and save(path), or pass export_params=False"
        )
    is_path = isinstance(f, (str, os.PathLike))
    if check and not (is_path and layout.include_initializers and file_format(f) == BINARY):
        with staged(model) as copy:
            check(copy)
        check = None
    if is_path:
        with graph.save(model, f, **vars(layout)) as copy:
            if check:
                check(copy)
    elif f is not None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            write(model, path, replace(layout, external_data=False))
            if len(os.listdir(folder)) > 1:
                raise ValueError("a model of over 2 GiB needs a path, so that its weights can lie beside it")
            f.write(path.read_bytes())


@contextlib.contextmanager
def staged(model: ir.Model) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory() as folder,
        graph.save(model, Path(folder, "model.onnx"), external_data=True) as copy,
    ):
        yield copy


def as_binary_file(source: Any) -> contextlib.AbstractContextManager[str | os.PathLike[str]]:
    """The path of a binary ONNX file for a path in any format, an `ONNXProgram` or a `ModelProto`."""
    if isinstance(source, (str, os.PathLike)):
        return contextlib.nullcontext(source) if file_format(source) == BINARY else staged(ir.load(source))
    if isinstance(source, onnx.ModelProto):
        return staged(ir.from_proto(source))
    if isinstance(getattr(source, "model", None), ir.Model):
        return staged(source.model)
    raise TypeError(f"expected a path, an ONNXProgram or a ModelProto, not {type(source).__name__}")
