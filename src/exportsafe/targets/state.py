"""State for a runtime in which an input can have no default."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from exportsafe.graph.values import DType, literal
from exportsafe.structure import STARTED, STATE_IN, STATE_OUT, STATE_START

_FILLED = "_filled"


def require_state(model: ir.Model) -> None:
    """Makes each `state_in.NAME` a plain input, which is ignored while `state_in._started` is false."""
    graph = model.graph
    inputs = [value for value in graph.inputs if str(value.name).startswith(STATE_IN)]
    if not inputs:
        return
    started, always = _flag(STATE_IN + STARTED), _flag(STATE_OUT + STARTED)
    for value in inputs:
        start = ir.Value(type=value.type, const_value=value.const_value)
        del graph.initializers[str(value.name)]
        value.const_value = None
        if value.name == started.name:  # the model's own flag, which may stay false for many calls
            output = next(x for x in graph.outputs if x.name == always.name)
            value.name, output.name = STATE_IN + _FILLED, STATE_OUT + _FILLED
        assert start.const_value is not None
        start.name = STATE_START + str(value.name).removeprefix(STATE_IN)
        start.shape = ir.Shape(start.const_value.shape.numpy())
        graph.register_initializer(start)
        users, choice = tuple(value.uses()), _either(started, value, start)
        graph.insert_before(graph[0], choice)
        for user, index in users:
            user.replace_input_with(index, choice.outputs[0])
    graph.inputs.append(started)
    graph.append(ir.Node("", "Identity", [literal(np.True_)], outputs=[always]))
    graph.outputs.append(always)


def _flag(name: str) -> ir.Value:
    return ir.Value(name=name, type=ir.TensorType(DType.BOOL), shape=ir.Shape([]))


def _either(started: ir.Value, fed: ir.Value, start: ir.Value) -> ir.Node:
    result = ir.Value(type=fed.type, shape=fed.shape)
    if fed.shape == start.shape:
        return ir.Node("", "Where", [started, fed, start], outputs=[result])
    result.shape = ir.Shape([size if isinstance(size, int) else None for size in fed.shape or ()])
    arms = []
    for name, value in (("then_branch", fed), ("else_branch", start)):
        node = ir.Node("", "Identity", [value], outputs=[ir.Value(type=fed.type, shape=result.shape)])
        arms.append(ir.AttrGraph(name, ir.Graph([], node.outputs, nodes=[node], name=name)))
    return ir.Node("", "If", [started], arms, outputs=[result])
