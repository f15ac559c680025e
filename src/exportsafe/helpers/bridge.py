"""Lowers a function inside plain `torch.onnx.export`: our tracer makes its graph, which is spliced in."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from exportsafe import graph
from exportsafe.compat import torchlib
from exportsafe.errors import ExportError, TargetError
from exportsafe.graph.values import is_check, subgraphs, walk
from exportsafe.helpers.targeting import chosen_target
from exportsafe.patterns.catalogue import rules
from exportsafe.targets import target_named
from exportsafe.targets.checks import stop_on_failure
from exportsafe.targets.legalizer import legalize, refusals
from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.liveness import Liveness
from exportsafe.tracing.core.program import Meta, Value
from exportsafe.tracing.core.settings import Hints, Settings
from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.core.trace import Trace
from exportsafe.tracing.driver import NoModel, tracing, until_settled
from exportsafe.tracing.to_onnx import Translator, annotate, forget_size_names

Traceable = Callable[[list[torch.Tensor], list[Any]], list[torch.Tensor]]
_TORCH_DTYPES = {
    torchlib.onnx_dtype(dtype): dtype
    for dtype in (
        *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
        *(torch.int64, torch.int32, torch.int16, torch.int8),
        *(torch.uint64, torch.uint32, torch.uint16, torch.uint8),
    )
}
_serial_numbers = itertools.count()


def lower(
    function: Traceable, tensors: Sequence[ir.Value], is_complex: Sequence[bool], integers: Sequence[Any]
) -> list[ir.Value]:
    """Adds `function(tensors, integers)` to the graph. An integer is an int, or a value that holds one."""
    nodes, _, opset = torchlib.running_recorder()
    target = target_named(chosen_target())
    settings = Settings(opset, target, rules(), checks=target.stops)
    fragment = until_settled(functools.partial(_fragment, function, tensors, is_complex, integers, settings))
    graph.set_opset(fragment, opset)
    graph.optimize(fragment)
    stop_on_failure(fragment, for_stock_optimizer=True)
    for note in dict.fromkeys(legalize(fragment, target)):
        warnings.warn(note, stacklevel=2)
    for refusal in refusals(fragment, target):
        raise TargetError(refusal.cause, refusal.cure, refusal.pattern)
    _hide_near_identities(fragment.graph)
    arguments = [*tensors, *(value for value in integers if isinstance(value, ir.Value))]
    return _splice(fragment.graph, arguments, nodes, opset)


def _declare(trace: Trace, value: ir.Value, is_complex: bool, symbols: dict[Any, Any]) -> Value:
    if value.dtype not in _TORCH_DTYPES or value.shape is None:
        raise ExportError(f"tensors of type {value.dtype} cannot be exported here", "cast the argument")
    dtype, sizes = _TORCH_DTYPES[value.dtype], value.shape[: len(value.shape) - is_complex]
    shape = tuple(
        size if isinstance(size, int) else symbols.setdefault(size.value or object(), trace.new_size())
        for size in sizes
    )
    declared = trace.new_value(Meta(dtype.to_complex() if is_complex else dtype, shape))
    trace.bind_sizes(declared)
    return declared


class _Translator(Translator):
    """Leaves the checks untied: the caller may use any one result, so they are tied to all of them."""

    token: ir.Value | None = None

    def _tie(self, scope: Any, result: ir.Value) -> ir.Value:
        self.token = scope.token
        return self._add(scope, "Identity", [result])[0]

    def after_checks(self, result: ir.Value, meta: Meta) -> list[ir.Node]:
        """Nodes that copy nothing. The stock optimizer would see through a Reshape, and drop the checks."""
        first_axis = ir.node("Constant", [], {"value_ints": [0]})
        opened = ir.node("Unsqueeze", [result, self.token])
        closed = ir.node("Squeeze", [*opened.outputs, *first_axis.outputs])
        annotate(closed.outputs[0], meta)
        return [first_axis, opened, closed]


def _fragment(
    function: Traceable,
    tensors: Sequence[ir.Value],
    is_complex: Sequence[bool],
    integers: Sequence[Any],
    settings: Settings,
    hints: Hints,
) -> ir.Model:
    with tracing(settings, hints, NoModel()) as trace:
        symbols: dict[Any, Any] = {}
        values = [_declare(trace, x, flag, symbols) for x, flag in zip(tensors, is_complex, strict=True)]
        numbers = [trace.new_value(Meta(torch.int64)) if isinstance(n, ir.Value) else n for n in integers]

        def run() -> tuple[torch.Tensor, ...]:
            traced = [scalars.to_number(trace, n) if isinstance(n, Value) else n for n in numbers]
            return tuple(function([as_tensor(value) for value in values], traced))

        outputs = [value_of(result) for result in join(run, final=True, outermost=True)]
    for text in trace.log.warnings:
        warnings.warn(text, stacklevel=2)
    if not settings.checks and Liveness(trace.recording.root, outputs).checking:
        warnings.warn(
            f"{settings.target.title} cannot stop a run, and torch.onnx.export has no output to spare, so a "
            "helper's checks are left out; exportsafe.export keeps them",
            stacklevel=2,
        )
    translator = _Translator(trace)
    inputs = {x.id: translator.new_value(x.meta) for x in (*values, *numbers) if isinstance(x, Value)}
    nodes, results = translator.translate(inputs, outputs)
    for index, output in enumerate(outputs if translator.token is not None else ()):
        nodes += translator.after_checks(results[index], output.meta)
        results[index] = nodes[-1].outputs[0]
        results[index].name = f"result_{index}"
    forget_size_names(nodes)
    return translator.model(list(inputs.values()), nodes, results)


def _hide_near_identities(body: ir.Graph) -> None:
    """The stock optimizer drops `x + 1e-9` and `x * (1 - 1e-6)`, so it is not shown such constants."""
    for node in list(walk(body)):
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(node.op_type)
        for index, value in enumerate(node.inputs if neutral is not None else ()):
            tensor = None if value is None else value.const_value
            if tensor is None or tensor.size != 1 or not tensor.dtype.is_floating_point():
                continue
            if not 0 < abs(float(tensor.numpy().item()) - neutral) < 1e-4:  # type: ignore[operator]
                continue
            assert node.graph is not None and value is not None
            hidden = _opaque(value)
            node.graph.insert_before(node, hidden)
            node.replace_input_with(index, hidden[-1].outputs[0])


def _opaque(constant: ir.Value) -> list[ir.Node]:
    """The same number, from nodes that the stock optimizer does not fold: it leaves ConstantOfShape alone."""
    assert constant.const_value is not None
    data = constant.const_value.numpy()
    shape = ir.node("Constant", [], {"value": ir.tensor(np.array(data.shape, dtype=np.int64))})
    filled = ir.node("ConstantOfShape", shape.outputs, {"value": ir.tensor(data.reshape(1))})
    return [shape, filled]


def _splice(
    body: ir.Graph, arguments: Sequence[ir.Value], nodes: list[ir.Node], opset: int
) -> list[ir.Value]:
    """Moves the graph's nodes to `nodes`, under names that no other node or value has."""
    results = [torchlib.new_value(opset) for _ in body.outputs]
    ends = [ir.Node("", "Identity", [x], outputs=[y]) for x, y in zip(body.outputs, results, strict=True)]
    body.outputs.clear()
    body.extend(ends)
    sources = list(zip(body.inputs, arguments, strict=True))
    for value in list(body.initializers.values()):
        constant = ir.node("Constant", [], {"value": value.const_value})
        body.insert_before(body[0], constant)
        sources.append((value, constant.outputs[0]))
    for old, new in sources:
        ir.convenience.replace_all_uses_with(old, new)
    prefix, count = f"exportsafe_{next(_serial_numbers)}", itertools.count()
    for node in walk(body):
        node.version, name = opset, f"{prefix}_{node.op_type}_{next(count)}"
        node.name = f"{node.name} {name}" if is_check(node) else name
        for value in (*node.outputs, *(value for inner in subgraphs(node) for value in inner.inputs)):
            value.name = f"{prefix}_{next(count)}"
    own = list(body)
    forget_size_names(own)
    body.remove(own)
    nodes += own
    return results
