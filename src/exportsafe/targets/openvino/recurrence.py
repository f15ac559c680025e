"""With a dynamic size, the recurrent kernels ignore the lengths. A loop over single steps does not."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.values import DType, attribute, operand


def step_by_step(op: Builder, node: Any) -> Replacement:
    x, direction = node.inputs[0], attribute(node, "direction", "forward")
    if operand(node, 4) is None or attribute(node, "layout", 0) or (x.shape and x.shape.is_static()):
        return None
    ways = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    runs = [_run(op, node, way, len(ways), backwards) for way, backwards in enumerate(ways)]
    return [op.Concat(*parts, axis=0 if i else 1) for i, parts in enumerate(zip(*runs, strict=True))]


def _run(op: Builder, node: Any, way: int, ways: int, backwards: bool) -> list[ir.Value]:
    """The outputs of one direction."""

    def own(index: int) -> ir.Value | None:
        value = operand(node, index)
        return value if value is None or ways == 1 else op.Slice(value, [way], [way + 1], [0])

    x, width = node.inputs[0], attribute(node, "hidden_size")
    zeros = op.Expand(op.constant(0, x.dtype), op.Concat([1], op.Gather(op.Shape(x), [1]), [width], axis=0))
    initial = [own(index) or zeros for index in ((5, 6) if node.op_type == "LSTM" else (5,))]
    weights, peepholes = [own(1), own(2), own(3)], list(filter(None, [own(7)]))
    steps, lengths = (
        op.Gather(op.Shape(x), np.int64(0)),
        op.Unsqueeze(op.cast(node.inputs[4], DType.INT64), [1]),
    )
    settings = {name: found.value for name, found in node.attributes.items() if name != "direction"}
    for name in [name for name in settings if name.startswith("activation")]:
        share = len(settings[name]) // ways
        settings[name] = list(settings[name][way * share : (way + 1) * share])

    body = Builder(node, op.inference)
    count, going = (ir.Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (DType.INT64, DType.BOOL))
    state = [ir.Value(type=x.type, shape=ir.Shape([1, None, width])) for _ in initial]
    time = body.Sub(body.Sub(steps, 1), count) if backwards else count
    operands = [body.Gather(x, body.Unsqueeze(time, [0]), axis=0), *weights, None, *state, *peepholes]
    _, *stepped = body.emit(node.op_type, *operands, outputs=1 + len(state), **settings)
    active = body.Less(time, lengths)
    kept = [body.Where(active, new, old) for new, old in zip(stepped, state, strict=True)]
    results = [body.Identity(going), *kept, body.Where(active, stepped[0], 0)]
    graph = ir.Graph([count, going, *state], results, nodes=body.nodes, name="step")
    *final, outputs = op.Loop(steps, np.True_, *initial, outputs=1 + len(state), body=graph)
    return [op.Slice(outputs, [-1], [-END], [0], [-1]) if backwards else outputs, *final]
