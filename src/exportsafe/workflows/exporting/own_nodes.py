"""Verifies a graph around those of the user's own nodes whose results cannot be compared with eager."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.capture.boundary.example_call import ExampleCall
from exportsafe.compat import onnx_ops
from exportsafe.errors import ExportError
from exportsafe.graph import cutting
from exportsafe.graph.values import dims, dtype_name, walk
from exportsafe.runtime.binding import bind
from exportsafe.runtime.report import OutputReport, Report
from exportsafe.runtime.session import GraphError, Providers
from exportsafe.structure import FAILED_CHECK, STATE_OUT
from exportsafe.tracing.to_onnx import CHECKS_PASSED, OWN
from exportsafe.workflows.opening import open_session
from exportsafe.workflows.verify import unloadable

# Verifies a file, except for the outputs named.
Compare = Callable[[Path, Collection[str]], Report]

_CANNOT_RUN = "which ONNX Runtime cannot run"
_PLACEHOLDER = "for which the eager model computes only a placeholder"
_MOST_PLACEHOLDER_CALLS = 100_000  # a loop that waits for the node's result never ends on zeros
_RUN_SECONDS = 1800


class _NewPlaceholder(BaseException):
    """Stops a comparison that the zeros would spoil. No `except Exception` may swallow it."""


class _Placeholders(torch.overrides.TorchFunctionMode):
    """Sees whether the eager model calls `torch.onnx.ops.symbolic`, or has a branch of its own for that."""

    def __init__(self, reasons: dict[ir.Node, str], nodes: list[ir.Node]) -> None:
        super().__init__()
        self.reasons, self.nodes, self.calls = reasons, nodes, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(func is op for op in onnx_ops.SYMBOLIC):
            new = [n for n in self.nodes if n.meta[OWN].op_type == args[1] and n not in self.reasons]
            if new:
                self.reasons.update(dict.fromkeys(new, _PLACEHOLDER))
                raise _NewPlaceholder
            self.calls += 1
            if self.calls > _MOST_PLACEHOLDER_CALLS:
                raise RuntimeError("it does not end on the zeros of torch.onnx.ops.symbolic")
        return func(*args, **(kwargs or {}))


def verify_around_own_nodes(
    model: ir.Model, path: Path, call: ExampleCall, providers: Providers | None, compare: Compare
) -> Report:
    """`path` holds `model`, in a temporary folder."""
    if not any(OWN in node.meta for node in walk(model.graph)):
        return compare(path, ())
    return _Verification(model, path).run(call, providers, compare)


class _Verification:
    def __init__(self, model: ir.Model, path: Path) -> None:
        self.model, self.path = model, path
        self.own = [node for node in walk(model.graph) if OWN in node.meta]
        self.barriers = {str(node.name) for node in walk(model.graph) if node.meta.get(CHECKS_PASSED)}
        self.outputs = [
            x for x in model.graph.outputs if not str(x.name).startswith(STATE_OUT) and x.name != FAILED_CHECK
        ]
        self.reasons: dict[ir.Node, str] = {}  # why a node is left out

    def run(self, call: ExampleCall, providers: Providers | None, compare: Compare) -> Report:
        report = self._try_what_can_run(call, providers)
        if not report:
            return report
        placeholders = [node for node in self.own if node.meta[OWN].has_placeholder]
        self.reasons |= {node: _PLACEHOLDER for node in placeholders if node not in self.reasons}
        named = [node for node in self.own if node.meta[OWN].onnx_dtypes]
        while len(notes := self._unverifiable()) < len(self.outputs):
            watcher = _Placeholders(self.reasons, named)
            try:
                with self._rest() as path, watcher if named else contextlib.nullcontext():
                    report = compare(path, notes)
            except _NewPlaceholder:
                continue
            except ExportError as error:
                if not watcher.calls:
                    raise
                text = f"was not verified: on the zeros of torch.onnx.ops.symbolic, {error.cause}"
                notes = {str(value.name): text for value in self.outputs} | notes
            break
        return self._with_unverified(report, notes)

    def _try_what_can_run(self, call: ExampleCall, providers: Providers | None) -> Report:
        """Finds the nodes that ONNX Runtime lacks. All others must load, and run on the example."""
        while True:
            with self._rest() as path:
                try:
                    session = open_session(path, providers, isolated=True)
                except GraphError as error:
                    if not (lacking := self._blamed_for(error)):
                        return unloadable(error, providers)
                    self.reasons |= lacking
                    continue
                with contextlib.closing(session):
                    feed = bind(session, call.args, call.kwargs, call.parameters).feed(session.inputs)
                    try:
                        session.run(feed, _RUN_SECONDS)
                    except GraphError as error:
                        failure = f"on the example, {session.title} fails: {error}"
                        return Report(session.provider, failure=failure, failed_node=error.node)
                    return Report(session.provider)

    def _blamed_for(self, error: GraphError) -> dict[ir.Node, str]:
        """The nodes that may keep the file from loading. Another runtime may define a domain otherwise."""
        left = [node for node in self.own if node not in self.reasons]
        if lacking := [node for node in left if error.lacks(node.op_type)]:
            return dict.fromkeys(lacking, _CANNOT_RUN)
        custom = [node for node in left if node.domain]
        named = [node for node in custom if node.op_type in str(error)]
        reason = str(error).rpartition("failed:")[2]  # what follows the path of the staged file
        return dict.fromkeys(named or custom, f"with which ONNX Runtime cannot load the file ({reason})")

    @contextlib.contextmanager
    def _rest(self) -> Iterator[Path]:
        """The file without the nodes that are left out, beside the whole one to share its weights."""
        if not self.reasons:
            yield self.path
            return
        rest, path = ir.load(self.path), self.path.with_name(f"{self.path.name}.rest.onnx")
        cutting.cut(rest, {str(node.name) for node in self.reasons}, self.barriers)
        try:
            ir.save(rest, path)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _unverifiable(self) -> dict[str, str]:
        """For each output that cannot be compared, the reason."""
        groups: dict[tuple[str, str], list[ir.Node]] = {}
        for node, reason in self.reasons.items():
            groups.setdefault((node.meta[OWN].name, reason), []).append(node)
        notes: dict[str, str] = {}
        for (name, reason), nodes in groups.items():
            lost = cutting.dependents(self.model, {str(node.name) for node in nodes}, self.barriers)
            place = f" at {nodes[0].meta['location']}" if "location" in nodes[0].meta else ""
            for value in lost.intersection(self.outputs):
                notes.setdefault(str(value.name), f"was not verified: it depends on {name}{place}, {reason}")
        return notes

    def _with_unverified(self, report: Report, notes: dict[str, str]) -> Report:
        rows = {row.name: row for row in report.outputs}
        for value in self.outputs:
            if value.name in notes:
                shape = tuple(size if isinstance(size, int) else -1 for size in dims(value) or ())
                dtype = dtype_name(value.dtype)
                rows[value.name] = OutputReport(value.name, shape, dtype, math.nan, fully_compared=False)
                report.note(f"output {value.name!r} {notes[value.name]}")
        if notes:
            report.outputs = [rows[value.name] for value in self.outputs if value.name in rows]
        return report
