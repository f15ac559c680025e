"""Follows the values of wide inputs through a graph, to where the digits that a target drops would show."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from exportsafe.graph.values import DType, attribute, subgraphs, walk
from exportsafe.targets.narrowing import NARROWED
from exportsafe.targets.record import Refusal

_PERIODIC = frozenset({"Cos", "Mod", "Sin", "Tan"})


def is_step(node: ir.Node) -> bool:
    """Whether the least change of a float operand may change the result by a whole one."""
    if node.op_type == "Cast":
        return DType(attribute(node, "to")).is_integer()
    return node.op_type in ("Ceil", "Floor", "Round")


def dependents(
    graph: ir.Graph, sources: Iterable[ir.Value], passes_on: Callable[[ir.Node], bool]
) -> set[ir.Value]:
    """The sources, and what is computed from them by such nodes, through branches and loops too."""
    carried: dict[ir.Value | None, list[ir.Value]] = {}
    for node in walk(graph):
        for inner in subgraphs(node):
            links = [*zip(inner.outputs[node.op_type == "Loop" :], node.outputs, strict=False)]
            if node.op_type == "Loop":
                starts = zip(node.inputs[2:], inner.inputs[2:], strict=True)
                links += [*starts, *zip(inner.outputs[1:], inner.inputs[2:], strict=False)]  # type: ignore[list-item]
            for source, sink in links:
                carried.setdefault(source, []).append(sink)
    found: set[ir.Value] = set()
    waiting = list(sources)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            readers = [node for node, _ in value.uses() if not subgraphs(node) and passes_on(node)]
            waiting += [*carried.get(value, ()), *(output for node in readers for output in node.outputs)]
    return found


def computed_from(graph: ir.Graph, dtype: ir.DataType) -> set[ir.Value]:
    """From the values of the inputs of this dtype, without leaving floats or integers."""

    def passes_on(node: ir.Node) -> bool:
        result = node.outputs[0].dtype
        is_alike = result not in (None, DType.BOOL) and result.is_integer() == dtype.is_integer()
        is_narrowed = dtype == DType.DOUBLE and NARROWED not in node.outputs[0].meta
        return is_alike and not is_narrowed and node.op_type not in ("ArgMax", "NonZero", "Shape", "Size")

    return dependents(graph, [value for value in graph.inputs if value.dtype == dtype], passes_on)


def lost_digits(model: ir.Model, title: str) -> list[Refusal]:
    """For a graph that has just been narrowed."""
    precise = computed_from(model.graph, DType.DOUBLE)
    cause = title + " has no float64, and the result of {} rests on digits that float32 loses"
    cure = "call .float() on the input if 7 digits are enough, or compute this line outside the model"
    return [
        Refusal(node, cause.format(node.op_type), cure)
        for node in walk(model.graph)
        if not node.domain and (node.op_type in _PERIODIC or is_step(node)) and node.inputs[0] in precise
    ]
