"""Turns a trace into an ONNX graph. ATen operators are translated by torch.onnx's own lowerings."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from exportsafe.compat import torchlib
from exportsafe.errors import ExportError, Location
from exportsafe.tracing.aten.weights import REARRANGEMENT
from exportsafe.tracing.control.paths import DEEPEST_NESTING, refuse_nesting
from exportsafe.tracing.core.liveness import Liveness
from exportsafe.tracing.core.program import CHECK, CONSTANT, IF, LOOP, Block, Meta, Node, Value, map_arguments
from exportsafe.tracing.core.settings import Restart
from exportsafe.tracing.core.trace import Trace

SOURCE_KEY = "exportsafe.source"
# Keys of a node's `meta`: its `OwnNode`; that it gives [0] once every check has run. Of a weight's: its name.
OWN, CHECKS_PASSED, WEIGHT_NAME = "own", "checks_passed", "weight_name"
SIZES = "sizes"  # in a value's `meta`: its shape as the trace knows it
_RUNTIME_DOMAINS = ("", "com.microsoft")  # a node of any other comes from a rule that the user wrote
_TOKEN = Meta(torch.int64, (1,))
_dimension_name = functools.lru_cache(maxsize=4096)(str)


@dataclass(frozen=True)
class OwnNode:
    """A node that the user's code asks for. It may be meant for another runtime.

    Attributes:
        version: of its domain.
        onnx_dtypes: of its outputs, if it comes from `torch.onnx.ops.symbolic`. torch lacks some of them.
        has_placeholder: the eager model is known to make up its results.
    """

    domain: str
    op_type: str
    attributes: dict[str, Any] = field(default_factory=dict)
    version: int | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    onnx_dtypes: Sequence[int] = ()
    has_placeholder: bool = False

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    def record(self, trace: Trace, inputs: Sequence[Value | None], metas: Sequence[Meta]) -> list[Value]:
        return trace.record(self.name, inputs, {OWN: self}, metas)


def onnx_tensor(tensor: torch.Tensor, name: str | None = None) -> ir.TensorProtocol:
    return torchlib.TorchTensor(torch.view_as_real(tensor) if tensor.is_complex() else tensor, name=name)


def annotate(value: ir.Value, meta: Meta) -> ir.Value:
    tensor_type = ir.TensorType(
        torchlib.onnx_dtype(meta.dtype.to_real() if meta.dtype.is_complex else meta.dtype)
    )
    value.type = ir.SequenceType(tensor_type) if meta.sequence else tensor_type
    sizes = [size if isinstance(size, int) else _dimension_name(size) for size in meta.shape]
    value.shape = None if meta.sequence or meta.any_rank else ir.Shape(sizes + [2] * meta.dtype.is_complex)
    value.meta[SIZES] = meta.shape
    return value


class _Scope:
    """One graph. `token` threads through its checks, so that they run in order and stay in the graph."""

    def __init__(self, values: ChainMap[int, ir.Value], token: ir.Value | None, depth: int) -> None:
        self.values, self.token, self.depth = values, token, depth
        self.nodes: list[ir.Node] = []

    def inner(self) -> _Scope:
        return _Scope(self.values.new_child(), self.token, self.depth + 1)


class Translator:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.opset = trace, trace.settings.opset
        self.initializers: list[ir.Value] = []
        self.functions: dict[Any, ir.Function] = {}
        self._count = 0
        self._location: Location | None = None

    def translate(
        self, inputs: dict[int, ir.Value], outputs: Sequence[Value]
    ) -> tuple[list[ir.Node], list[ir.Value]]:
        """The nodes of the main graph and its outputs, each of which is a new value."""
        logging.getLogger("exportsafe").debug("%s", Block(self.trace.recording.root.nodes, [], list(outputs)))
        self.live = Liveness(self.trace.recording.root, outputs, self.trace.settings.checks)
        scope = _Scope(ChainMap(dict(inputs)), None, 0)
        for weight in self.trace.weights.values():
            if weight.node.outputs[0].id in self.live.values:
                self._weight(scope, weight.node)
        if self.live.checking:
            scope.token = self._literal(scope, [0])
        self._block(scope, self.trace.recording.root)
        self._location = None
        results = [self._read(scope, value) for value in outputs]
        tied = min(range(len(outputs)), key=lambda i: _rough_size(outputs[i].meta), default=None)
        for index, result in enumerate(results):
            if index == tied and scope.token is not None:
                results[index] = self._tie(scope, result)
            else:
                results[index] = self._add(scope, "Identity", [result])[0]
            annotate(results[index], outputs[index].meta)
        return scope.nodes, results

    def model(self, inputs: list[ir.Value], nodes: list[ir.Node], outputs: list[ir.Value]) -> ir.Model:
        graph = ir.Graph(inputs, outputs, nodes=nodes, initializers=self.initializers, name="main_graph")
        versions = [(node.domain, node.version or 1) for node in ir.traversal.RecursiveGraphIterator(graph)]
        versions += [
            entry for function in self.functions.values() for entry in function.opset_imports.items()
        ]
        graph.opset_imports.update(dict(sorted(versions)) | {"": torchlib.LOWEST_OPSET})  # the latest of each
        functions = list(self.functions.values())
        return ir.Model(
            graph, ir_version=torchlib.IR_VERSION, producer_name="exportsafe", functions=functions
        )

    def _tie(self, scope: _Scope, result: ir.Value) -> ir.Value:
        (shape,) = self._add(scope, "Shape", [result])
        # ONNX Runtime starts from a node's latest input, so this runs the checks before what they guard.
        (zero,) = self._add(scope, "Neg", [scope.token])
        scope.nodes[-1].meta[CHECKS_PASSED] = True
        # Not Add: ONNX Runtime before 1.28 takes the empty shape of a scalar for a zero, and drops the node.
        (shape,) = self._add(scope, "Sub", [shape, zero])
        (tied,) = self._add(scope, "Reshape", [result, shape], allowzero=1)
        scope.nodes[-1].meta["tie"] = True  # check_placement moves it where it copies nothing
        return tied

    def new_value(self, meta: Meta | None = None) -> ir.Value:
        value = torchlib.new_value(self.opset)
        self._name(value)
        return value if meta is None else annotate(value, meta)

    def _name(self, value: ir.Value) -> None:
        self._count += 1
        value.name = f"val_{self._count}"

    def _adopt(self, scope: _Scope, node: ir.Node) -> None:
        self._count += 1
        node.name = f"{node.op_type}_{self._count}"
        if self._location is not None:
            source = f"{os.path.basename(self._location.file)}:{self._location.line}"
            node.name += f" ({source})"  # ONNX Runtime's errors show the name of the node that failed
            node.metadata_props[SOURCE_KEY] = source
            node.meta["location"] = self._location
        if node.domain not in _RUNTIME_DOMAINS and node.op_identifier() not in self.functions:
            node.meta[OWN] = OwnNode(node.domain, node.op_type)
        scope.nodes.append(node)

    def _add(
        self, scope: _Scope, op: str, inputs: Sequence[Any], metas: Sequence[Any] = (None,), **attributes: Any
    ) -> list[ir.Value]:
        (domain, _, op), version = op.rpartition("::"), attributes.pop("version", None)
        converted = ir.convenience.convert_attributes({k: _attribute(v) for k, v in attributes.items()})
        outputs = [self.new_value(meta) for meta in metas]
        self._adopt(scope, ir.Node(domain, op, inputs, converted, outputs=outputs, version=version))
        return outputs

    def _literal(self, scope: _Scope, numbers: list[int]) -> ir.Value:
        tensor = ir.tensor(np.array(numbers, dtype=np.int64))
        return self._add(scope, "Constant", [], [Meta(torch.int64, (len(numbers),))], value=tensor)[0]

    def _read(self, scope: _Scope, value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        if value.id not in scope.values:
            cause = "a tensor that was made inside a branch or loop reaches this line by a side effect"
            raise ExportError(
                cause, "pass it on in a variable or as a result", "tensor-branch", self._location
            )
        return scope.values[value.id]

    def _weight(self, scope: _Scope, node: Node) -> None:
        value = scope.values[node.outputs[0].id] = self.new_value(node.outputs[0].meta)
        value.name = value.meta[WEIGHT_NAME] = node.kwargs["name"] or value.name
        value.const_value = onnx_tensor(node.kwargs["tensor"], value.name)
        self.initializers.append(value)

    def _block(self, scope: _Scope, block: Block) -> None:
        handlers = {CONSTANT: self._constant, CHECK: self._check, IF: self._if, LOOP: self._loop}
        for node in block.nodes:
            if node in self.live.nodes:
                self._location = node.location
                handler = handlers.get(node.op, self._onnx) if isinstance(node.op, str) else self._aten
                scope.values.update(handler(scope, node))

    def _constant(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        (output,), tensor = node.outputs, onnx_tensor(node.kwargs["tensor"])
        return {output.id: self._add(scope, "Constant", [], [output.meta], value=tensor)[0]}

    def _onnx(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        inputs = [self._read(scope, value) for value in node.args]
        metas = [value.meta for value in node.outputs]
        if OWN in node.kwargs:
            results = self._own(scope, node.kwargs[OWN], inputs, metas)
        elif plan := node.kwargs.get(REARRANGEMENT):
            results = self._add(scope, str(node.op), inputs, metas)
            sources = tuple(scope.values.get(value.id) for value in plan.sources)
            scope.nodes[-1].meta[REARRANGEMENT] = dataclasses.replace(plan, sources=sources)
        else:
            results = self._add(scope, str(node.op), inputs, metas, **node.kwargs)
            scope.nodes[-1].meta["operator"] = node.op
        return {value.id: result for value, result in zip(node.outputs, results, strict=True)}

    def _own(self, scope: _Scope, own: OwnNode, inputs: list[Any], metas: list[Meta]) -> list[ir.Value]:
        attributes = ir.convenience.convert_attributes({k: _attribute(v) for k, v in own.attributes.items()})
        outputs = [self.new_value(meta) for meta in metas]
        for output, meta, dtype in zip(outputs, metas, own.onnx_dtypes, strict=False):
            if not meta.dtype.is_complex:
                output.dtype = ir.DataType(dtype)
        node = ir.Node(own.domain, own.op_type, inputs, attributes, outputs=outputs, version=own.version)
        self._adopt(scope, node)
        node.metadata_props.update(own.metadata)
        node.meta.update({OWN: own, "kept": bool(own.onnx_dtypes) or own.has_placeholder})
        return outputs

    def _check(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        failed = self._read(scope, node.args[0])
        if node.kwargs["expected"]:
            (failed,) = self._add(scope, "Not", [failed])
        (index,) = self._add(scope, "Cast", [failed], to=torch.int64)
        (index,) = self._add(scope, "Unsqueeze", [index, self._literal(scope, [0])])
        # Out of range if it failed.
        (scope.token,) = self._add(scope, "Gather", [scope.token, index], [_TOKEN])
        scope.nodes[-1].name = f"{node.kwargs['message']} [check {self._count}]"
        scope.nodes[-1].meta["check"] = True
        return {}

    def _subgraph(
        self, scope: _Scope, inputs: list[ir.Value], outputs: list[tuple[ir.Value, Meta]]
    ) -> ir.Graph:
        if scope.depth > DEEPEST_NESTING:
            refuse_nesting(self._location)
        results = [self._add(scope, "Identity", [value], [meta])[0] for value, meta in outputs]
        return ir.Graph(inputs, results, nodes=scope.nodes, name=f"graph_{self._count}")

    def _control(
        self, scope: _Scope, node: Node, inputs: list[Any], kept: list[Any], **graphs: ir.Graph
    ) -> dict[int, ir.Value]:
        """`kept` are the outputs that are needed, with None for the token."""
        self._location = node.location
        results = self._add(
            scope, str(node.op), inputs, [value.meta if value else _TOKEN for value in kept], **graphs
        )
        if None in kept:
            scope.token = results[kept.index(None)]
        return {value.id: result for value, result in zip(kept, results, strict=True) if value}

    def _if(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        kept = [i for i, value in enumerate(node.outputs) if value.id in self.live.values]
        checks, graphs = node in self.live.checking, []
        for arm in node.blocks:
            inner = scope.inner()
            self._block(inner, arm)
            self._location = node.location
            outputs = [(self._read(inner, arm.outputs[i]), arm.outputs[i].meta) for i in kept]
            graphs.append(self._subgraph(inner, [], outputs + [(inner.token, _TOKEN)] * checks))
        results = [node.outputs[i] for i in kept] + [None] * checks
        condition = self._read(scope, node.args[0])
        return self._control(scope, node, [condition], results, then_branch=graphs[0], else_branch=graphs[1])

    def _loop(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        (body,), inner, checks = node.blocks, scope.inner(), node in self.live.checking
        kept = [i for i, value in enumerate(node.outputs) if value.id in self.live.values]
        carried = [i for i in kept if i < len(node.args) - 2]
        parameters = [*body.inputs[:2], *(body.inputs[2 + i] for i in carried)]
        inner.values.update({value.id: self.new_value(value.meta) for value in parameters})
        inputs = [inner.values[value.id] for value in parameters]
        arguments = [
            self._read(scope, value) for value in (*node.args[:2], *(node.args[2 + i] for i in carried))
        ]
        results: list[Value | None] = [node.outputs[i] for i in kept]
        if checks:
            inner.token = self.new_value(_TOKEN)
            inputs.append(inner.token)
            arguments.append(scope.token)
            results.insert(len(carried), None)
        self._block(inner, body)
        self._location = node.location
        ends = [body.outputs[0], *(body.outputs[1 + i] for i in kept)]
        # A carried value is declared as it is on entry: its sizes may differ from one iteration to the next.
        metas = [value.meta for value in (*parameters[1:], *ends[1 + len(carried) :])]
        outputs = [(self._read(inner, value), meta) for value, meta in zip(ends, metas, strict=True)]
        if checks:
            outputs.insert(1 + len(carried), (inner.token, _TOKEN))
        return self._control(scope, node, arguments, results, body=self._subgraph(inner, inputs, outputs))

    def _aten(self, scope: _Scope, node: Node) -> dict[int, ir.Value]:
        assert not isinstance(node.op, str)
        is_complex = any(value.meta.dtype.is_complex for value in node.reads())
        custom = self.trace.settings.translations.get(node.op)
        function = custom or torchlib.stock_lowering(node.op, self.opset, is_complex)
        args, kwargs = map_arguments(
            lambda x: _lowering_argument(self._read(scope, x)), (node.args, node.kwargs)
        )
        if "dtype" in kwargs and kwargs["dtype"] is None:
            kwargs["dtype"] = -1
        try:
            result, nodes, functions = torchlib.run_lowering(function, args, kwargs, self.opset)  # type: ignore[arg-type]
            results = list(result) if isinstance(result, Sequence) else [result]
            needed = [
                (value, results[i]) for i, value in enumerate(node.outputs) if value.id in self.live.values
            ]
            if not all(isinstance(made, ir.Value) for _, made in needed):
                raise TypeError("the lowering does not give every result")
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            reason = f"{type(cause).__name__}: {str(cause).splitlines()[0][:200] if str(cause) else ''}"
            if custom is not None or isinstance(cause, ExportError):
                raise ExportError(
                    f"the translation of {node.op} failed: {reason}", location=node.location
                ) from error
            self.trace.hints.failed_lowerings[node.op] = f"torch.onnx's lowering failed with {reason}"
            raise Restart(f"torch.onnx's lowering of {node.op} fails") from None
        self.functions.update((function.identifier(), function) for function in functions)
        for made in nodes:
            for value in made.outputs:
                self._name(value)
            self._adopt(scope, made)
            made.meta["operator"] = str(node.op)
            if custom is not None:
                made.meta[OWN] = OwnNode(made.domain, made.op_type)
        own = set(nodes)
        return {
            value.id: annotate(made, value.meta) if made.producer() in own else made for value, made in needed
        }


def _rough_size(meta: Meta) -> float:
    return float(np.prod([size if isinstance(size, int) else 100 for size in meta.shape]))


def _attribute(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return int(torchlib.onnx_dtype(value.to_real() if value.is_complex else value))
    return onnx_tensor(value) if isinstance(value, torch.Tensor) else value


def _lowering_argument(argument: Any) -> Any:
    if isinstance(argument, (torch.device, torch.memory_format, torch.layout)):
        return str(argument)
    return torchlib.onnx_dtype(argument) if isinstance(argument, torch.dtype) else argument


def forget_size_names(nodes: Any) -> None:
    """For nodes that join another exporter's graph, where the same names may stand for other sizes."""
    for top in nodes:
        inner = [n for a in top.attributes.values() if a.type == ir.AttributeType.GRAPH for n in [a.value]]
        for value in (*top.outputs, *(value for graph in inner for value in graph.inputs)):
            if value.shape is not None and not value.shape.is_static():
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
        for graph in inner:
            forget_size_names(graph)
