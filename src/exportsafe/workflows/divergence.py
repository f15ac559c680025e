"""Finds the first operation whose value in one of our graphs departs from eager.

The optimizer fuses and reorders nodes, so values are paired by content: the graph is at fault where a line
hands on a value that eager never computed, while a like result of eager's on that line is missing.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.checking import operators
from exportsafe.checking.calls import CallWatcher, spoken_name
from exportsafe.checking.comparison import Comparison
from exportsafe.checking.reference import Reference
from exportsafe.compat.eager import view_base
from exportsafe.errors import Location
from exportsafe.graph.values import nested
from exportsafe.runtime.binding import BoundCall, Output
from exportsafe.runtime.report import Departure
from exportsafe.runtime.session import GraphError, Providers, plain
from exportsafe.tracing.to_onnx import SOURCE_KEY
from exportsafe.workflows.opening import open_session

_MOST_ELEMENTS = 1 << 27  # both sides keep every value


@dataclass(frozen=True)
class _Result:
    location: Location
    operation: str
    value: torch.Tensor

    @property
    def source(self) -> str:
        return f"{os.path.basename(self.location.file)}:{self.location.line}"


class _Results(CallWatcher):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.results: list[_Result] = []
        self.elements = 0

    def visit(
        self, location: Location, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        result = function(*args, **kwargs)
        made: list[Any] = operators.dense_tensors(args[:1] if result is None else result)
        if args and any(x is args[0] and view_base(x) is not None for x in made):
            made.append(view_base(args[0]))  # a write through a view
        self.elements += sum(x.numel() for x in made)
        if self.elements <= _MOST_ELEMENTS:
            self.results += [_Result(location, spoken_name(function), plain(x).clone()) for x in made]
        return result


class _Pool:
    """Tensors to look a value up among, whatever its shape and dtype."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._by_size = defaultdict(list)
        for tensor in tensors:
            self._by_size[tensor.numel()].append(tensor.flatten())

    def holds(self, value: torch.Tensor) -> bool:
        value = value.flatten()
        return any(
            Comparison(value, Output(other.to(value.dtype)), coarse=False, approximated=True).agrees
            for other in self._by_size[value.numel()]
            if Comparison(value[:16], Output(other[:16].to(value.dtype)), coarse=True).agrees
        )


def find_departure(
    model: Any, path: str | os.PathLike[str], call: BoundCall, providers: Providers | None
) -> Departure | None:
    """None if no single line can be blamed, or the model's values are random or too many to keep."""
    eager = _Results(model)
    run = Reference(model, None).run([call], lambda: eager)
    if run.error is not None or run.random or eager.elements > _MOST_ELEMENTS:
        return None
    computed = _graph_values(path, call, providers)
    given = [plain(x) for x in call.leaves if isinstance(x, torch.Tensor)]
    in_eager = _Pool([*given, *(result.value for result in eager.results)])
    in_graph = _Pool([*given, *computed.values()])
    by_line = defaultdict(list)
    for result in eager.results:
        by_line[result.source].append(result)

    for value, tensor in computed.items():
        node = value.producer()
        assert node is not None
        source = _source(node)
        if source is None or not _leaves_its_line(value, source) or in_eager.holds(tensor):
            continue
        lines = {source, *(inner.metadata_props.get(SOURCE_KEY, source) for inner in nested(node))}
        missing = [r for line in lines for r in by_line[line] if not in_graph.holds(r.value)]
        alike = [r for r in missing if (r.value.dtype, r.value.ndim) == (tensor.dtype, tensor.ndim)]
        line = int(source.rpartition(":")[2])
        if alike and len(lines) == 1:
            own = {
                v: x for v, x in computed.items() if _source(v.producer()) == source and not in_eager.holds(x)
            }
            pairs = ((r, v) for r in missing for v, x in own.items() if x.shape == r.value.shape)
            first, culprit = next(pairs, (alike[-1], value))
            return _departure(first.operation, first.location, culprit)
        if alike:
            place = by_line[source][0].location if by_line[source] else Location(alike[0].location.file, line)
            return _departure(f"the {node.op_type} node", place, value)
        if not by_line[source] and tensor.is_floating_point() and tensor.ndim:
            # The model no longer runs this line, so only the file's own record of it is left.
            return Departure(f"the {node.op_type} node", source.rpartition(":")[0], line, "", node.name or "")
    return None


def _departure(operation: str, location: Location, value: ir.Value) -> Departure:
    node = getattr(value.producer(), "name", "")
    return Departure(operation, location.file, location.line, location.source, node)


def _source(node: ir.Node | None) -> str | None:
    return None if node is None else node.metadata_props.get(SOURCE_KEY)


def _leaves_its_line(value: ir.Value, source: str) -> bool:
    return value.is_graph_output() or any(_source(user) != source for user in value.consumers())


def _graph_values(
    path: str | os.PathLike[str], call: BoundCall, providers: Providers | None
) -> dict[ir.Value, torch.Tensor]:
    """Every tensor that the main graph computes, in order."""
    model = ir.load(path)
    outputs = list(model.graph.outputs)
    values = [
        value
        for node in model.graph
        for value in node.outputs
        if value.name and isinstance(value.type, ir.TensorType) and node.op_type != "Constant"
    ]
    model.graph.outputs.extend(value for value in values if not value.is_graph_output())
    with tempfile.TemporaryDirectory() as folder:
        exposed = os.path.join(folder, "model.onnx")
        ir.save(model, exposed, external_data="model.data")
        try:
            with contextlib.closing(open_session(exposed, providers, isolated=True)) as session:
                names = [port.name for port in session.outputs]
                by_name = dict(zip(names, session.run(call.feed(session.inputs)), strict=False))
        except GraphError:
            return {}
    model.graph.outputs.clear()
    model.graph.outputs.extend(outputs)
    return {value: by_name[value.name] for value in values if value.name in by_name}
