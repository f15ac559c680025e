"""Hands a rule the arguments of a call to its target, however the call spells them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import torch

from exportsafe.compat import dispatch

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# torch's argument parser takes NumPy's names too.
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}


def _from_schema(schema: torch.FunctionSchema) -> Signature:
    """Every parameter is optional, since torch's parser has defaults that the schema lacks."""
    return Signature(
        [
            Parameter(
                {"self": "input", "from": "from_"}.get(argument.name, argument.name),
                Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value,
            )
            for argument in schema.arguments
        ]
    )


@functools.lru_cache(maxsize=1024)
def signatures_of(function: Callable[..., Any]) -> list[Signature]:
    """A Python function has one. A builtin of torch has one for each overload of its operator."""
    try:
        return [inspect.signature(dispatch.undispatched(function), follow_wrapped=False)]
    except (TypeError, ValueError):
        packet = getattr(torch.ops.aten, getattr(function, "__name__", ""), None)
    overloads = packet.overloads() if isinstance(packet, dispatch.OpOverloadPacket) else ()
    return [_from_schema(dispatch.schema(getattr(packet, name))) for name in overloads]


def accepts(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """False only if the function's signature rules the call out."""
    signatures = signatures_of(function)
    return not signatures or any(_bound(each, args, kwargs) is not None for each in signatures)


def _bound(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        return signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None


def _is_variadic(signature: Signature) -> bool:
    return any(parameter.kind in _VARIADIC for parameter in signature.parameters.values())


def _positional(signature: Signature) -> list[str]:
    return [name for name, parameter in signature.parameters.items() if parameter.kind in _POSITIONAL]


def _is_default(value: Any, parameter: Parameter) -> bool:
    is_plain = isinstance(value, (bool, int, float, str))
    return value is parameter.default or (is_plain and value == parameter.default)


def _respelled(given: dict[str, Any], target: Signature, rule: Signature) -> Arguments | None:
    """Matches parameters by name, and those that the rule names otherwise by position."""
    pairs = zip(_positional(target), _positional(rule), strict=False)
    renamed = {theirs: ours for theirs, ours in pairs if ours not in target.parameters}
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in rule.parameters.values())
    named = {}
    for name, value in given.items():
        own_name = name if name in rule.parameters else renamed.get(name)
        if own_name is not None or takes_any:
            named[own_name or name] = value
        elif not _is_default(value, target.parameters[name]):
            return None  # the rule would ignore it
    args = []
    for name in _positional(rule):
        if name not in named:
            break
        args.append(named.pop(name))
    return args, named


def arguments_for(
    rule: Callable[..., Any], target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Arguments | None:
    """The call as `rule` takes it, or None if it cannot: then the target runs, or names the mistake."""
    call: Arguments | None = args, kwargs
    for own in signatures_of(rule):
        if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in own.parameters.values()):
            break  # it asks for the arguments as they were written
        for signature in signatures_of(target):
            known = signature.parameters
            named = {name if name in known else _SYNONYMS.get(name, name): x for name, x in kwargs.items()}
            if not _is_variadic(signature) and (given := _bound(signature, args, named)) is not None:
                call = _respelled(given, signature, own)
                break
    return call if call is not None and accepts(rule, *call) else None
