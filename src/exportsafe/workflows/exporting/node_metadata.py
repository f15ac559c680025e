"""Says on each node which modules it came from: in its name, and under the keys that torch.onnx uses."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.graph.values import is_check, walk
from exportsafe.tracing.to_onnx import SOURCE_KEY


def describe_scopes(graph: ir.Graph, model: Any) -> None:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}

    @functools.cache
    def scopes(path: str) -> list[tuple[str, str]]:
        """The path and class of each module from the root to this one, less lists, which are never called."""
        paths = dict.fromkeys(["", *itertools.accumulate(path.split("."), "{}.{}".format)])
        classes = {name: type(modules[name]) for name in paths if name in modules}
        return [
            (name, f"{cls.__module__}.{cls.__name__}")
            for name, cls in classes.items()
            if not issubclass(cls, (torch.nn.ModuleList, torch.nn.ModuleDict))
        ]

    for node in walk(graph):
        own = str(node.name).partition(" ")[0], node.meta.get("operator", node.op_type)
        entries = [*scopes(getattr(node.meta.get("location"), "module", "")), own]
        described = {
            "namespace": "/".join(f"{name}: {kind}" for name, kind in entries),
            "pkg.torch.onnx.class_hierarchy": repr([kind for _, kind in entries]),
            "pkg.torch.onnx.name_scopes": repr([name for name, _ in entries]),
        }
        node.metadata_props.update(described | node.metadata_props)


def name_by_module(graph: ir.Graph) -> None:
    """As in `encoder.0.query/MatMul_7 (bert.py:31)`. Tools choose layers by name, and errors show it."""
    for node in walk(graph):
        location = node.meta.get("location")
        if location is None or is_check(node):
            continue
        source = node.metadata_props.get(SOURCE_KEY)
        if source and f" ({source})" not in str(node.name):  # a pass made it
            node.name = f"{node.name} ({source})"
        if location.module:
            node.name = f"{location.module}/{node.name}"
