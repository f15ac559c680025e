"""Runs a `symbolic` written for the TorchScript exporter, with stand-ins for its graph and values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import torch

from exportsafe.compat import dispatch, torchlib
from exportsafe.errors import ExportError, raised_at
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.program import Meta, Value, argument_leaves, map_arguments
from exportsafe.tracing.core.tensors import as_tensor, known_data, value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, kind_of
from exportsafe.tracing.to_onnx import OwnNode

PATTERN = "autograd-symbolic"
_SCALAR_TYPES = {torch.float32: "Float", torch.float64: "Double", torch.float16: "Half", torch.bool: "Bool"}
_SCALAR_TYPES |= {torch.int64: "Long", torch.int32: "Int", torch.int16: "Short", torch.int8: "Char"}
_SCALAR_TYPES |= {torch.uint8: "Byte", torch.bfloat16: "BFloat16"}
_ATTRIBUTE_KINDS: dict[str, Callable[[Any], Any]] = {"i": int, "f": float, "s": str, "t": torch.as_tensor}
_MOST_INFERRED = 64  # elements of a constant that shape inference may read


@dataclass(frozen=True)
class TensorType:
    """None is an unknown dtype, rank or size."""

    element: torch.dtype | None = None
    shape: tuple[Any, ...] | None = None

    def dtype(self) -> torch.dtype | None:
        return self.element

    def scalarType(self) -> str | None:
        return None if self.element is None else _SCALAR_TYPES[self.element]

    def dim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def varyingSizes(self) -> list[int | None] | None:
        return None if self.shape is None else [n if isinstance(n, int) else None for n in self.shape]

    def sizes(self) -> list[int | None] | None:
        sizes = self.varyingSizes()
        return None if sizes is None or None in sizes else sizes

    def with_dtype(self, dtype: torch.dtype) -> TensorType:
        return dataclasses.replace(self, element=dtype)

    def with_sizes(self, sizes: Sequence[int | None] | None) -> TensorType:
        return dataclasses.replace(self, shape=None if sizes is None else tuple(sizes))

    def isSubtypeOf(self, other: Any) -> bool:
        return other.kind() == self.kind()

    def kind(self) -> str:
        return "TensorType"


@dataclass(eq=False)
class GraphValue:
    known: TensorType
    data: torch.Tensor | None = None
    value: Value | None = None

    def type(self) -> TensorType:
        return self.known

    def setType(self, new: Any) -> GraphValue:
        if not isinstance(new, TensorType):
            sizes = None if new.dim() is None else tuple(new.varyingSizes())
            new = TensorType(new.dtype(), sizes)
        self.known = TensorType(
            new.element or self.known.element, self.known.shape if new.shape is None else new.shape
        )
        return self

    def setTypeAs(self, other: GraphValue) -> GraphValue:
        return self.setType(other.known)

    def setDebugName(self, name: str) -> GraphValue:
        return self


def _constant(data: torch.Tensor) -> GraphValue:
    return GraphValue(TensorType(data.dtype, tuple(data.shape)), data)


def _attribute(key: str, given: Any) -> tuple[str, Any]:
    name, _, suffix = key.rpartition("_")
    if not name or suffix[:1] not in _ATTRIBUTE_KINDS:
        raise ValueError(f"the attribute {key!r} must end in _i, _f, _s or _t")
    if any(isinstance(x, GraphValue) and x.data is None for x in argument_leaves(given)):
        raise ValueError(f"the attribute {name!r} is known only when the graph runs")
    given = given.data if isinstance(given, GraphValue) else given
    if isinstance(given, torch.Tensor) and suffix[0] != "t":
        given = given.tolist()
    convert = _ATTRIBUTE_KINDS[suffix[0]]
    return name, [*map(convert, given)] if isinstance(given, (list, tuple)) else convert(given)


class Graph:
    """The `g` of a symbolic. Nodes are recorded at the end, when their types have been set."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[tuple[OwnNode, list[GraphValue | None], list[GraphValue]]] = []

    def op(self, name: str, *args: Any, outputs: int = 1, **options: Any) -> Any:
        domain, _, name = name.removeprefix("onnx::").rpartition("::")
        attributes = dict(_attribute(key, value) for key, value in options.items() if value is not None)
        inputs = [
            x if x is None or isinstance(x, GraphValue) else _constant(torch.as_tensor(x)) for x in args
        ]
        if not domain and name == "Constant":
            (data,) = attributes.values()
            return _constant(torch.as_tensor(data))
        if domain in ("aten", "prim") or not (domain or onnx.defs.has(name)):
            raise ValueError(f"{name} is no ONNX operator; a custom one is written as 'domain::{name}'")
        types, version = [TensorType()] * outputs, None
        if not domain:
            version = standard_version(name, self.opset)
            schema = onnx.defs.get_schema(name, version or self.opset)
            _move_attributes_to_inputs(schema, inputs, attributes)
            types = _infer(schema, inputs, attributes, outputs)
        results = [GraphValue(known) for known in types]
        self.nodes.append((OwnNode(domain, name, attributes, version), inputs, results))
        return results[0] if outputs == 1 else tuple(results)


@functools.cache
def standard_version(name: str, opset: int) -> int | None:
    """The version of a standard operator in this opset, or else its first. None if there is no such one."""
    schemas = onnx.defs.get_all_schemas_with_history()
    versions = sorted(schema.since_version for schema in schemas if schema.name == name and not schema.domain)
    return max((version for version in versions if version <= opset), default=next(iter(versions), None))


def _move_attributes_to_inputs(schema: Any, inputs: list[Any], attributes: dict[str, Any]) -> None:
    """Older opsets had `axes`, `split`, `pads` and the like as attributes."""
    for position, parameter in enumerate(schema.inputs):
        name = {"constant_value": "value", "K": "k"}.get(parameter.name, parameter.name)
        if name in attributes and name not in schema.attributes:
            data = torch.tensor(attributes.pop(name))
            if parameter.type_str == schema.inputs[0].type_str:
                data = data.to(inputs[0].known.element or data.dtype)
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = _constant(data[None] if name == "k" else data)


def _infer(schema: Any, inputs: list[Any], attributes: dict[str, Any], count: int) -> list[TensorType]:
    named = {f"in{i}": x for i, x in enumerate(inputs) if x is not None}
    if any(x.known.element is None for x in named.values()):
        return [TensorType()] * count

    def proto(tensor: torch.Tensor) -> onnx.TensorProto:
        return ir.serde.serialize_tensor(torchlib.TorchTensor(tensor))

    def declared(known: Any) -> onnx.TypeProto:
        shape = known.shape and [n if n is None or isinstance(n, int) else str(n) for n in known.shape]
        return onnx.helper.make_tensor_type_proto(torchlib.onnx_dtype(known.element), shape)

    symbols = {str(n): n for x in named.values() for n in x.known.shape or () if n is not None}
    node = onnx.helper.make_node(
        schema.name,
        ["" if x is None else f"in{i}" for i, x in enumerate(inputs)],
        [f"out{i}" for i in range(count)],
        **{key: proto(x) if isinstance(x, torch.Tensor) else x for key, x in attributes.items()},
    )
    small = {k: x.data for k, x in named.items() if x.data is not None and x.data.numel() <= _MOST_INFERRED}
    found = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {name: declared(x.known) for name, x in named.items()},
        {name: proto(data) for name, data in small.items()},
        opset_imports=[onnx.helper.make_opsetid("", schema.since_version)],
    )
    dtypes = {int(torchlib.onnx_dtype(dtype)): dtype for dtype in _SCALAR_TYPES}

    def described(name: str) -> TensorType:
        result = found.get(name, onnx.TypeProto()).tensor_type
        sizes = (
            n.dim_value if n.HasField("dim_value") else symbols.get(n.dim_param) for n in result.shape.dim
        )
        return TensorType(dtypes.get(result.elem_type), tuple(sizes) if result.HasField("shape") else None)

    return [described(name) for name in node.output]


def _argument(thing: object) -> Any:
    if isinstance(thing, SYMBOLIC):
        value = scalars.to_value(current(), thing, torch.float32 if kind_of(thing) is float else None)
        return GraphValue(TensorType(value.meta.dtype, ()), None, value)
    if isinstance(thing, torch.Tensor):
        value = value_of(thing)
        return GraphValue(TensorType(thing.dtype, value.meta.shape), known_data(thing), value)
    return thing


def _recorded(thing: Any) -> Any:
    if thing is not None and thing.value is None:
        thing.value = current().constant(thing.data)
    return thing and thing.value


def run_symbolic(
    function: Any, args: tuple[Any, ...], example: Callable[[], Any], has_placeholder: bool = False
) -> Any:
    """Records the nodes of `function.symbolic`.

    Args:
        example: gives results of the right dtype and rank, for those whose type is not known otherwise.
        has_placeholder: `forward` makes up its results, even when it runs eagerly.
    """
    trace = current()
    graph, arguments = Graph(trace.settings.opset), map_arguments(_argument, args)
    try:
        with dispatch.real_tensors():
            result = function.symbolic(graph, *arguments)
        outputs = argument_leaves(result)
        if not all(isinstance(x, GraphValue) for x in outputs):
            raise TypeError("it returns something other than the results of g.op")
    except Exception as error:
        cause = f"{function.__name__}.symbolic cannot be converted: {type(error).__name__}: {error}"
        cure = "write it with g.op alone, or write forward with torch's operators"
        raise ExportError(cause, cure, PATTERN, raised_at(error)) from error
    for index, output in enumerate(outputs):
        if output.known.element is None or output.known.shape is None:
            like, known = argument_leaves(example())[index], output.known
            shape = (None,) * like.ndim if known.shape is None else known.shape
            output.known = TensorType(known.element or like.dtype, shape)
    for node, inputs, results in graph.nodes:
        values = [*map(_recorded, inputs)]
        dtype = next((value.meta.dtype for value in values if value), torch.float32)
        metas = [_meta(x.known, dtype) for x in results]
        node = dataclasses.replace(node, has_placeholder=has_placeholder)
        for made, value in zip(results, node.record(trace, values, metas), strict=True):
            made.value = value
    return map_arguments(lambda x: as_tensor(_recorded(x)), result)


def _meta(known: TensorType, usual: torch.dtype) -> Meta:
    shape = tuple(current().new_size() if n is None else n for n in known.shape or ())
    return Meta(known.element or usual, shape, any_rank=known.shape is None)
