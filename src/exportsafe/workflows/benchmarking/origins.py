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
_WIDENED = "InsertedPrecisionFreeCast_"  # before the name of a float16 value that is computed in float32
_REACH = 4  # in nodes: the most that a fusion joins, or a tool puts around one


class Origin(NamedTuple):
    name: str
    source: str | None
    is_near: bool = False


class Origins:
    def __init__(self, path: str | os.PathLike[str], optimized: str | os.PathLike[str]) -> None:
        in_file, as_run = _nodes(path), _nodes(optimized)
        self._in_file = {node.name: node for node in in_file if node.name}
        self._as_run = {node.name: node for node in as_run if node.name}
        self._unnamed = [node for node in as_run if not node.name]
        self._makers = {value.name: node for node in in_file for value in node.outputs}

    def of(self, name: str, op: str) -> Origin:
        node = self._in_file.get(name) or self._fused(name, op)
        if node is None and name not in self._as_run and (origin := self._expanded(name, op)):
            return origin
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
        if (line := _LINE_IN_NAME.search(name)) and name[: line.end()] in self._in_file:
            return self._in_file[name[: line.end()]]
        if name.startswith(_WIDENED):
            return None
        outputs = _output_names(self._as_run[name]) if name in self._as_run else []
        # A change of layout renames the output, and names the node after it: "val_3_nchwc".
        outputs += [name[: cut.start()] for cut in reversed(list(re.finditer("_", name))) if "nchwc" in name]
        last = next((self._makers[output] for output in outputs if output in self._makers), None)
        if last is None:
            return None
        joined = [last, *_around(last, ir.Node.predecessors)]
        return next((node for node in joined if node.op_type in op), None if "Reorder" in op else last)

    def _expanded(self, name: str, op: str) -> Origin | None:
        """An operator with no kernel runs as unnamed nodes, which the profile tells apart by type alone."""
        owners = {self._owner(node) for node in self._unnamed if node.op_type == op}
        sources = {None if owner is None else _source(owner) for owner in owners}
        if len(sources) != 1 or None in sources:
            return None
        owner = owners.pop()
        return Origin(name if owners or owner is None else owner.name or name, sources.pop())

    def _owner(self, node: ir.Node | None) -> ir.Node | None:
        while node is not None:
            if known := [output for output in _output_names(node) if output in self._makers]:
                return self._makers[known[0]]
            node = next(iter(node.successors()), None)
        return None


def _nodes(path: str | os.PathLike[str]) -> list[ir.Node]:
    try:
        return list(walk(ir.load(path).graph))
    except Exception:
        return []  # names alone must do


def _output_names(node: ir.Node) -> list[str]:
    return [str(value.name).removeprefix(_WIDENED) for value in node.outputs]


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
