"""Traces a node that ONNX Runtime ran back to the file's own node, and that to its line of source.

The runtime renames what it fuses, but keeps the names of the values around it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from exportsafe.graph.values import walk
from exportsafe.tracing.to_onnx import SOURCE_KEY

_STOCK_TRACE = "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCHS_OWN = re.compile(r"-packages[\\/]torch[\\/]|^<(eval_with_key|string)")
_LINE_IN_NAME = re.compile(r" \(([^()]+:\d+)\)")
_REACH = 4  # in nodes: the most that a fusion joins, or a tool puts around one


class Origin(NamedTuple):
    name: str
    source: str | None
    is_near: bool = False


class Origins:
    def __init__(self, path: str | os.PathLike[str], optimized: str | os.PathLike[str]) -> None:
        self._in_file, self._as_run = _nodes(path), _nodes(optimized)
        self._makers = {value.name: node for node in self._in_file.values() for value in node.outputs}

    def of(self, name: str, op: str) -> Origin:
        node = self._in_file.get(name) or self._fused(name, op)
        if source := _line_in(name) or (node is not None and _source(node)):
            return Origin(str(node.name) if node is not None and _source(node) == source else name, source)
        start = self._as_run.get(name) or node
        # What prepares an operand belongs to the node that reads it.
        for neighbours in (ir.Node.successors, ir.Node.predecessors):
            for other in _around(start, neighbours):
                own = self._in_file.get(str(other.name)) or self._fused(str(other.name), other.op_type)
                if source := _source(own or other):
                    return Origin(name, source, is_near=True)
        return Origin(name, None)

    def _fused(self, name: str, op: str) -> ir.Node | None:
        """Of the file's nodes that were joined into this one, the one that its operator is named after."""
        outputs = [value.name for value in self._as_run[name].outputs] if name in self._as_run else []
        # A change of layout renames the output, and names the node after it: "val_3_nchwc".
        outputs += [name[: cut.start()] for cut in reversed(list(re.finditer("_", name))) if "nchwc" in name]
        last = next((self._makers[output] for output in outputs if output in self._makers), None)
        if last is None:
            return None
        joined = [last, *_around(last, ir.Node.predecessors)]
        return next((node for node in joined if node.op_type in op), None if "Reorder" in op else last)


def _nodes(path: str | os.PathLike[str]) -> dict[str, ir.Node]:
    try:
        model = ir.load(path)
    except Exception:
        return {}  # names alone must do
    return {node.name: node for node in walk(model.graph) if node.name}


def _around(node: ir.Node | None, neighbours: Callable[[ir.Node], Iterable[ir.Node]]) -> Iterator[ir.Node]:
    """Nearest first."""
    ring = [] if node is None else [node]
    for _ in range(_REACH):
        ring = list(dict.fromkeys(other for inner in ring for other in neighbours(inner)))
        yield from ring


def _line_in(name: str) -> str | None:
    """A tool that replaces a node drops its metadata, but builds on its name."""
    found = _LINE_IN_NAME.search(name)
    return found[1] if found else None


def _source(node: ir.Node) -> str | None:
    if source := node.metadata_props.get(SOURCE_KEY) or _line_in(node.name or ""):
        return source
    frames = _FRAME.findall(node.metadata_props.get(_STOCK_TRACE, ""))
    frames = [frame for frame in frames if not _TORCHS_OWN.search(frame[0])] or frames
    if not frames:
        return None
    file, line = frames[-1]
    return re.split(r"[\\/]", file)[-1] + f":{line}"
