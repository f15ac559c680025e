"""Takes some nodes out of a model, with all that depends on them, so that the rest can run."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import literal, subgraphs, walk
from exportsafe.structure import STATE_IN, STATE_OUT


def dependents(model: ir.Model, sources: Collection[str], barriers: Collection[str] = ()) -> set[ir.Value]:
    """The values that depend on the nodes named in `sources`, in this call or through the state.

    `barriers` names the nodes that only say that the checks have passed. Their result is always [0].
    """
    carried = _carried(model.graph)
    found: set[ir.Value] = set()
    count = -1
    while count != len(found):  # loops and state carry a value back to the start
        count = len(found)
        _spread(model.graph, sources, barriers, found)
        found.update([before for after, before in carried.items() if after in found])
    return found


def _carried(graph: ir.Graph) -> dict[ir.Value, ir.Value]:
    """For each output that is state, the input that it feeds in the next call."""
    inputs = {value.name: value for value in graph.inputs}
    outputs = [value for value in graph.outputs if str(value.name).startswith(STATE_OUT)]
    return {value: inputs[STATE_IN + str(value.name).removeprefix(STATE_OUT)] for value in outputs}


def _spread(
    graph: ir.Graph, sources: Collection[str], barriers: Collection[str], found: set[ir.Value]
) -> None:
    for node in graph:
        graphs = subgraphs(node)
        for inner in graphs:
            _spread(inner, sources, barriers, found)
        if node.op_type == "If":
            deciding = [node.inputs[0]]
            groups = [[output, *(arm.outputs[i] for arm in graphs)] for i, output in enumerate(node.outputs)]
        elif node.op_type == "Loop":
            (body,) = graphs
            deciding = [*node.inputs[:2], body.outputs[0]]
            groups = [[output, body.outputs[1 + i]] for i, output in enumerate(node.outputs)]
            for group, first, carried in zip(groups, node.inputs[2:], body.inputs[2:], strict=False):
                if not found.isdisjoint([first, *group[1:]]):
                    found.add(carried)
                group.append(carried)
        else:
            deciding, groups = [*node.inputs, *(value for inner in graphs for value in inner.outputs)], []
        if node.name in sources or (node.name not in barriers and not found.isdisjoint(deciding)):
            found.update(node.outputs)
        found.update(group[0] for group in groups if not found.isdisjoint(group[1:]))


def cut(model: ir.Model, sources: Collection[str], barriers: Collection[str] = ()) -> None:
    """The model keeps its inputs and outputs. An output that depended on those nodes becomes a zero."""
    lost = dependents(model, sources, barriers)
    for node in list(walk(model.graph)):
        if node.name in barriers and node.inputs[0] in lost:
            node.replace_input_with(0, literal(np.zeros(1, np.int64)))
        for index, output in enumerate(node.outputs if node.op_type in ("If", "Loop") else ()):
            if output in lost:
                _blank_result(node, index)
    carried = _carried(model.graph)
    for index, output in enumerate(tuple(model.graph.outputs)):
        if output in lost:
            name, output.name = str(output.name), None
            stand_in = carried.get(output) or _zero()
            copy = ir.Value(name=name, type=stand_in.type, shape=stand_in.shape)
            model.graph.append(ir.Node("", "Identity", [stand_in], outputs=[copy]))
            model.graph.outputs[index] = copy
    tidy(model)


def _zero() -> ir.Value:
    return literal(np.zeros((), np.float32))


def _blank_result(node: ir.Node, index: int) -> None:
    """Makes one result of an If or Loop a zero, so that its others can still be computed."""
    graphs, retyped = subgraphs(node), [node.outputs[index]]
    first = 1 if node.op_type == "Loop" else 0  # a loop's body gives its condition first
    for inner in graphs:
        inner.outputs[first + index] = _zero()
    if node.op_type == "Loop" and 2 + index < len(node.inputs):
        node.replace_input_with(2 + index, _zero())
        retyped.append(graphs[0].inputs[2 + index])
    for value in retyped:
        value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), None
