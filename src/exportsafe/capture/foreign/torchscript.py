"""Scripted and traced code. Its TorchScript graph is interpreted on traced tensors."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from exportsafe.capture.foreign.attempts import attempt
from exportsafe.capture.foreign.script_operators import PATTERN, run_operator
from exportsafe.compat import scripts
from exportsafe.errors import ExportError, Location
from exportsafe.source_files import is_user_file
from exportsafe.tracing.control.loops import MOST_PEELED
from exportsafe.tracing.control.paths import fork, join
from exportsafe.tracing.core.journal import UNUSED
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.tensors import value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, unwrap
from exportsafe.tracing.primitives import cond, for_loop

_MOST_UNROLLED = 64
_named_tuple = functools.cache(collections.namedtuple)
_SAME_VALUE = ("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "prim::profile")


def stand_in(callee: Any, call: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any] | None:
    return functools.partial(_run_script, callee, call) if isinstance(callee, scripts.COMPILED) else None


def _run_script(script: Any, call: Callable[[Any], Callable[..., Any]], /, *args: Any, **kwargs: Any) -> Any:
    current().report(PATTERN)
    graph = script.inlined_graph
    given = [*([script.owner] if hasattr(script, "owner") else []), *args]
    for parameter in script.schema.arguments[len(given) :]:
        given.append(kwargs.get(parameter.name, parameter.default_value))

    def fitted(argument: Any, parameter: Any) -> Any:
        convert = {"FloatType": float, "IntType": int, "BoolType": bool}.get(parameter.type().kind())
        if parameter.type().kind() == "ListType":  # TorchScript works on a copy
            convert = list
        return argument if convert is None else call(convert)(argument)

    arguments = [fitted(*pair) for pair in zip(given, graph.inputs(), strict=True)]
    results = join(lambda: _Interpreter(call).run(graph, arguments))
    return results[0] if len(results) == 1 else results or None


def _from_script(value: Any) -> Any:
    if isinstance(value, scripts.LISTS):
        return current().journal.born([*map(_from_script, value)])
    return value


def _location(node: Any) -> Location | None:
    nearby = node, *(x.node() for x in reversed(list(node.inputs())))  # some nodes have no line of their own
    line = next(filter(None, map(scripts.source_line, nearby)), None)
    return Location(*line) if line and is_user_file(line[0]) else None


def _contents(value: Any) -> Any:
    if isinstance(value, (list, tuple, dict)):
        return [*map(_contents, value.items() if isinstance(value, dict) else value)]
    if isinstance(value, torch.Tensor):
        return "tensor", value_of(value).id
    return repr(unwrap(value)) if isinstance(value, (str, int, float, *SYMBOLIC)) else None


def _refuse(what: str, line: Location | None = None) -> NoReturn:
    cure = "export the module before scripting it"
    raise ExportError(f"{what} in TorchScript cannot be converted", cure, PATTERN, line)


class _Interpreter:
    def __init__(self, call: Any) -> None:
        self.call, self.hooks = call, call.hooks
        self.values: dict[int, Any] = {}
        self.attributes: list[tuple[Any, Any, Any]] = []  # the node that read one, its value, its contents

    def run(self, graph: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
        results = self.block(graph, arguments)
        for node, value, before in self.attributes:
            if _contents(value) != before:
                users = (use.user for use in node.output().uses())
                line = next(filter(None, map(_location, users)), None)
                _refuse(f"changing the attribute {node.s('name')!r}", line)
        return results

    def block(self, block: Any, arguments: Sequence[Any] = ()) -> tuple[Any, ...]:
        self._assign(block.inputs(), arguments)
        for node in block.nodes():
            try:
                result = self._node(node, [self.values[x.unique()] for x in node.inputs()])
            except ExportError as error:
                if not hasattr(error, "exportsafe_in_script") and (line := _location(node)):
                    error.location, error.exportsafe_in_script = line, True  # type: ignore[attr-defined]
                raise
            spreads = node.outputsSize() != 1 or node.kind().endswith(("::If", "::Loop", "Unpack"))
            self._assign(node.outputs(), (result if node.outputsSize() else ()) if spreads else [result])
        return tuple(self.values[x.unique()] for x in block.outputs())

    def _assign(self, names: Any, values: Sequence[Any]) -> None:
        self.values.update(zip((name.unique() for name in names), values, strict=True))

    def _node(self, node: Any, inputs: list[Any]) -> Any:
        kind, born = node.kind(), current().journal.born
        match kind:
            case "prim::Constant":
                is_code = node.output().type().kind() == "FunctionType"
                return None if is_code else _from_script(node.output().toIValue())
            case "prim::If":
                then, otherwise = node.blocks()
                return cond(inputs[0], lambda: self.block(then), lambda: self.block(otherwise))
            case "prim::Loop":
                return self._loop(next(node.blocks()), *inputs)
            case "prim::Uninitialized":
                return UNUSED
            case "prim::RaiseException":
                raise rejection(RuntimeError(inputs[0]), _location(node))
            case "prim::ListConstruct":
                return born(inputs)
            case "prim::TupleConstruct":
                name, fields = scripts.tuple_fields(node.output().type())
                return _named_tuple(name, tuple(fields))(*inputs) if fields else tuple(inputs)
            case "prim::DictConstruct":
                return born(dict(zip(inputs[::2], inputs[1::2], strict=True)))
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return self.hooks.unpack(inputs[0], (None,) * node.outputsSize())
            case "prim::ConstantChunk":
                return inputs[0].chunk(node.i("chunks"), node.i("dim"))
            case "prim::CreateObject":
                return born(SimpleNamespace())
            case "prim::GetAttr" if isinstance(inputs[0], scripts.OBJECTS):
                value = _from_script(inputs[0].getattr(node.s("name")))
                self.attributes.append((node, value, _contents(value)))
                return value
            case "prim::GetAttr":
                return getattr(inputs[0], node.s("name"))
            case "prim::SetAttr":
                return self._set_attribute(inputs[0], node.s("name"), inputs[1])
            case "prim::isinstance":
                return any(_is_instance(inputs[0], kind) for kind in scripts.tested_types(node))
            case "prim::PythonOp":
                constants, values = iter(node.scalar_args()), iter(inputs)
                arguments = [next(constants if source == "c" else values) for source in node.cconv()]
                return self.call(node.pyobj())(*arguments)
            case "prim::Enter" | "prim::Exit" if "grad" in str(next(node.inputs()).type()):
                return None
            case "prim::Print" | "aten::warn":
                return None
            case _ if kind in _SAME_VALUE:
                return inputs[0]
        return join(lambda: run_operator(node, inputs, self.call))

    def _set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, scripts.OBJECTS):
            self.call(setattr)(owner, name, value)
        elif owner.getattr(name) is not value:  # `self.total += x` assigns what is already there
            _refuse(f"assigning the attribute {name!r}")

    def _loop(self, body: Any, count: Any, going: Any, *carried: Any) -> Sequence[Any]:
        done, endless = 0, isinstance(count, int) and count == sys.maxsize
        while going is True and isinstance(count, int) and done < min(count, _MOST_UNROLLED):
            going, *carried = self.block(body, [done, *carried])  # type: ignore[assignment]
            done, going = done + 1, self.hooks.truth(going)
        if going is False or (isinstance(count, int) and done >= count):
            return carried
        return self._staged(body, None if endless else count, done, [going, *carried], MOST_PEELED)

    def _staged(self, body: Any, count: Any, done: int, state: Sequence[Any], spare: int) -> Sequence[Any]:
        def loop() -> Sequence[Any]:
            return for_loop(
                None if count is None else count - done,
                lambda index, _, *values: self.block(body, [index + done, *values]),
                state,
                lambda going, *values: going,
            )[1:]

        # The first steps often differ in form from the rest (None, then a tensor), and then go before it.
        converted, result = attempt(loop) if spare else (True, loop())
        if converted:
            return result
        if not (fork(self.hooks.truth(state[0])) and (count is None or fork(count > done))):
            return state[1:]
        return self._staged(body, count, done + 1, self.block(body, [done, *state[1:]]), spare - 1)


def _is_instance(value: Any, kind: str) -> bool:
    if kind.startswith(("Tuple", "(")):
        return isinstance(value, tuple)
    if kind.endswith("[]") or kind.startswith("List"):
        inner = kind.removesuffix("[]").removeprefix("List[").removesuffix("]")
        return isinstance(value, list) and (inner == "Any" or all(_is_instance(x, inner) for x in value[:1]))
    classes = {
        "Tensor": torch.Tensor,
        "int": (int, torch.SymInt),
        "float": (float, torch.SymFloat),
        "bool": (bool, torch.SymBool),
        "str": str,
        "NoneType": type(None),
    }
    if kind not in classes:
        _refuse(f"isinstance with {kind}")
    return isinstance(value, classes[kind]) and not (kind == "int" and isinstance(value, bool))  # type: ignore[arg-type]
