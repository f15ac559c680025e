"""Says on each node which modules it came from, under the keys that torch.onnx uses."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.graph.values import walk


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
