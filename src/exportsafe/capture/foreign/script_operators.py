"""TorchScript's operators. Those on numbers and containers get the meaning that they have in Python."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from exportsafe.compat import scripts
from exportsafe.errors import ExportError
from exportsafe.tracing.control.paths import fork
from exportsafe.tracing.functions import lists
from exportsafe.tracing.functions.mode import function_mode

PATTERN = "scripted-code"
Tensor = torch.Tensor
_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mult", "div": "Div", "floordiv": "FloorDiv", "pow": "Pow"}
_ARITHMETIC |= {"remainder": "Mod", "__and__": "BitAnd", "__or__": "BitOr", "__xor__": "BitXor"}
_ARITHMETIC |= {"__lshift__": "LShift", "__rshift__": "RShift"}
_COMPARISONS = {"eq": "Eq", "ne": "NotEq", "lt": "Lt", "le": "LtE", "gt": "Gt", "ge": "GtE"}
_COMPARISONS |= {"__is__": "Is", "__isnot__": "IsNot"}
_BUILTINS: dict[str, Any] = {
    "Int": int,
    "IntImplicit": int,
    "Float": float,
    "FloatImplicit": float,
    "Bool": bool,
}
_BUILTINS |= {"len": len, "list": list, "copy": list, "str": str}
_ON_NUMBERS: dict[str, Any] = {x.__name__: x for x in (abs, min, max, sum, any, all, sorted, divmod)}
_METHODS = {
    "append",
    "extend",
    "insert",
    "pop",
    "reverse",
    "clear",
    "get",
    "update",
    "keys",
    "values",
    "items",
}
_METHODS |= {"lower", "upper", "startswith", "endswith"}
_PROPERTIES = {
    "dtype",
    "device",
    "layout",
    "data",
    "requires_grad",
    "is_cuda",
    "is_cpu",
    "is_sparse",
    "is_nested",
}
_PROPERTIES |= {"is_quantized", "is_meta", "type"}


def _python_operators(call: Any) -> dict[str, Callable[..., Any]]:
    hooks = call.hooks

    def tensor(
        data: Any, dtype: torch.dtype | None = None, device: torch.device | None = None, *more: Any
    ) -> Tensor:
        return lists.build_tensor(data, scripts.as_dtype(dtype)).to(device)

    return {
        "size": lambda x, *dim: x.size(*dim) if dim else hooks.new(list(x.shape)),
        "shape": lambda x: hooks.new(list(x.shape)),
        "dim": lambda x: x.ndim,
        "_convolution": lambda *inputs: torch.ops.aten.convolution(*inputs[:9]),
        "numel": lambda x: x.numel(),
        "ScalarImplicit": lambda x: x.item(),
        "NumToTensor": lambda n: lists.build_tensor(
            n, torch.float64 if isinstance(n, (float, torch.SymFloat)) else None
        ),
        "tolist": lambda x, *annotation: x.tolist(),
        "tensor": tensor,
        "as_tensor": lambda data, dtype, device: (
            torch.as_tensor(data, dtype=scripts.as_dtype(dtype), device=device)
            if isinstance(data, Tensor)
            else tensor(data, dtype, device)
        ),
        "__not__": hooks.not_,
        "__getitem__": lambda items, key: hooks.items(items)[key],
        "TupleIndex": lambda items, key: hooks.items(items)[key],
        "_set_item": lambda items, key, value: hooks.items(items).__setitem__(key, value) or items,
        "__contains__": lambda items, key: hooks.compare("In", key, items),
        "__range_length": lambda *bounds: call(len)(call(range)(*bounds)),
        "__derive_index": lambda index, start, step: start + index * step,
        "format": lambda text, *parts: text.format(*map(hooks.printable, parts)),
        "is_grad_enabled": torch.is_grad_enabled,
        "set_grad_enabled": lambda enabled: None,
        "is_scripting": lambda: True,
        "_unwrap_optional": lambda x: x,
    }


def _without_tensors(name: str, inputs: list[Any], call: Any) -> Any:
    """NotImplemented for what makes or joins tensors."""
    hooks, first = call.hooks, inputs[0]
    if name in _COMPARISONS:
        same_kind = [
            scripts.as_dtype(x) if any(isinstance(y, torch.dtype) for y in inputs) else x for x in inputs
        ]
        return hooks.compare(_COMPARISONS[name], *same_kind)
    if name == "pow" and isinstance(first, (int, torch.SymInt)):  # in TorchScript, a power is a float
        return hooks.binary("Pow", call(float)(first), inputs[1])
    if name.removesuffix("_") in _ARITHMETIC or name in _ARITHMETIC:
        operate = hooks.binary if name in _ARITHMETIC else hooks.in_place
        return operate(_ARITHMETIC.get(name) or _ARITHMETIC[name[:-1]], *inputs)
    if name == "neg":
        return hooks.binary("Mult", first, -1)
    if name == "round":
        return call(float)(call(round)(first))
    if name == "slice":
        return hooks.items(first)[slice(*inputs[1:])]
    if name in _METHODS:
        result = call(getattr(first, name))(*inputs[1:])
        return call(list)(result) if name in ("keys", "values", "items") else result
    function = _ON_NUMBERS.get(name) or getattr(math, name, None)
    return NotImplemented if function is None else call(function)(*inputs)


def run_operator(node: Any, inputs: list[Any], call: Callable[[Any], Callable[..., Any]]) -> Any:
    name = node.kind().partition("::")[2]
    if node.kind().startswith(("aten::", "prim::")):
        if name in _BUILTINS and not (name == "copy" and isinstance(inputs[0], Tensor)):
            return call(_BUILTINS[name])(*inputs)
        if name in _PROPERTIES and node.kind().startswith("prim::"):
            return getattr(inputs[0], name)
        if operator := _python_operators(call).get(name):
            return operator(*inputs)
        makes_tensor = node.outputsSize() and all(x.type().kind() == "TensorType" for x in node.outputs())
        plain = inputs and not isinstance(inputs[0], Tensor) and (not makes_tensor or name in _METHODS)
        if plain or name in ("__is__", "__isnot__"):
            result = _without_tensors(name, inputs, call)
            if result is not NotImplemented:
                return result
    return _tensor_operator(node, name, inputs, call)


def _tensor_operator(
    node: Any, name: str, inputs: list[Any], call: Callable[[Any], Callable[..., Any]]
) -> Any:
    schema, operator = scripts.operator_of(node)
    if schema is None:
        cure = "export the module before scripting it"
        raise ExportError(f"TorchScript's {node.kind()} cannot be converted", cure, PATTERN)
    args, kwargs = [], {}
    for parameter, value in zip(schema.arguments, inputs, strict=True):
        if isinstance(value, torch.SymBool):
            value = fork(value)
        value = scripts.as_argument(parameter, value)
        if parameter.kwarg_only:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    # The public function takes run-time numbers and lists that the operator's own parser would fix.
    public = getattr(torch, name, None) or getattr(Tensor, name, None)
    if node.kind().startswith("aten::") and (operator is None or function_mode().takes_over(public)):
        method = getattr(Tensor, name, None) if isinstance(args[0], Tensor) else None
        unset = {key for key, value in kwargs.items() if value is None}
        operator, kwargs = method or public, {key: value for key, value in kwargs.items() if key not in unset}
    if operator is None:
        raise ExportError(f"TorchScript's {schema} cannot be converted", "use a tensor operator", PATTERN)
    result = call(operator)(*args, **kwargs)
    return (
        call(list)(result)
        if node.outputsSize() == 1 and node.output().type().kind() == "ListType"
        else result
    )
