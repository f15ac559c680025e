"""Branches, loops and checks on run-time values, for model code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from exportsafe import tracing
from exportsafe.compat.compilers import (
    has_side_effect,
    has_static_value,
    is_compiling,
    is_exporting,
    register_lowering,
    torch_check,
    tree_map,
)
from exportsafe.errors import ExportError
from exportsafe.helpers.arguments import refuse_torchscript, wrong_type
from exportsafe.tracing.core.active import OWN_OPERATORS, active_trace

T = TypeVar("T")
Condition = bool | torch.Tensor | torch.SymBool
_CHECK = "exportsafe::check"


def cond(
    pred: Condition, true_fn: Callable[..., T], false_fn: Callable[..., T], operands: Sequence[Any] = ()
) -> T:
    """`true_fn(*operands) if pred else false_fn(*operands)`, as an ONNX `If`.

    >>> cond(torch.tensor(True), torch.neg, torch.abs, (torch.tensor(2),))
    tensor(-2)
    """
    _check_condition("cond", "pred", pred)
    _check_functions("cond", true_fn=true_fn, false_fn=false_fn)
    if not isinstance(operands, (tuple, list)):
        raise wrong_type("cond", "operands", "a tuple", operands)
    if not is_compiling():
        refuse_torchscript("cond")
        if active_trace() is not None:
            return tracing.cond(
                pred, lambda: _converted(true_fn)(*operands), lambda: _converted(false_fn)(*operands)
            )
    elif not _is_decided(pred):

        def branch(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda: _copied(function(*operands))

        return _through_torch(
            "cond", lambda: torch.cond(_as_flag(pred), branch(true_fn), branch(false_fn), ())
        )
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(
    cond_fn: Callable[..., Condition], body_fn: Callable[..., Sequence[Any]], carried: Sequence[Any]
) -> tuple[Any, ...]:
    """`while cond_fn(*carried): carried = body_fn(*carried)`, as an ONNX `Loop`. Returns a tuple.

    >>> while_loop(lambda x: x < 100, lambda x: (x * 3,), (torch.tensor(2),))
    (tensor(162),)
    """
    _check_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    if not isinstance(carried, (tuple, list)):
        raise wrong_type("while_loop", "carried", "a tuple", carried)
    traced = not is_compiling() and active_trace() is not None

    def proceed(*values: Any) -> Any:
        answer = _converted(cond_fn)(*values) if traced else cond_fn(*values)
        _check_condition("while_loop", "the result of cond_fn", answer)
        return answer

    def step(*values: Any) -> tuple[Any, ...]:
        result = _converted(body_fn)(*values) if traced else body_fn(*values)
        if not isinstance(result, (tuple, list)):
            raise wrong_type("while_loop", "the result of body_fn", "a tuple", result)
        if len(result) != len(values):
            raise ValueError(f"while_loop(): body_fn returns {len(result)} values for {len(values)} carried")
        return tuple(result)

    if traced:
        return tracing.while_loop(proceed, step, carried)
    if not is_compiling():
        refuse_torchscript("while_loop")
        while proceed(*carried):
            carried = step(*carried)
        return tuple(carried)
    test, body = lambda *values: _as_flag(proceed(*values)).clone(), lambda *values: _copied(step(*values))
    return tuple(_through_torch("while_loop", lambda: torch.while_loop(test, body, _copied(tuple(carried)))))


def check(condition: Condition, message: str | Callable[[], str] = "a check failed") -> None:
    """Raises RuntimeError(message) where the condition is false. So does the graph of `exportsafe.export`.

    Plain `torch.onnx.export` has no way to keep a check, so it stops here rather than drop one.

    >>> check(torch.tensor([1, 2]).min() > 0, "lengths must be positive")
    """
    _check_condition("check", "condition", condition)
    if not isinstance(message, str) and not callable(message):
        raise wrong_type("check", "message", "a string, or a function that returns one", message)
    if is_compiling() and not _is_decided(condition):
        text = message if isinstance(message, str) else message()
        if is_exporting():
            torch.ops.exportsafe.check.default(_as_flag(condition), text)
        else:
            torch.ops.aten._assert_async.msg(_as_flag(condition), text)
        if not isinstance(condition, torch.Tensor):
            torch_check(condition)  # later shapes may rest on it
    elif not is_compiling() and active_trace() is not None:
        tracing.check(condition, message if isinstance(message, str) else message())
    else:
        if not is_compiling():
            refuse_torchscript("check")
        if not condition:
            raise RuntimeError(message if isinstance(message, str) else message())


def _converted(function: Callable[..., T]) -> Callable[..., T]:
    from exportsafe.capture.python import call

    return call(function)


def _check_condition(helper: str, name: str, value: Any) -> None:
    single = isinstance(value, torch.Tensor) and (not value.ndim or value.numel() == 1)
    if not single and not isinstance(value, (bool, torch.SymBool)):
        raise wrong_type(helper, name, "a bool or a tensor of one element", value)


def _check_functions(helper: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise wrong_type(helper, name, "a function", function)


def _is_decided(condition: Any) -> bool:
    """torch.export takes every dynamic size to be at least 2, so its proofs do not hold in the graph."""
    if isinstance(condition, torch.Tensor) or type(condition) is torch.SymBool:
        return False
    return has_static_value(condition)


def _as_flag(condition: Any) -> torch.Tensor:
    if isinstance(condition, torch.Tensor):
        return condition.reshape(()).bool()
    return torch.scalar_tensor(condition, dtype=torch.bool)


def _copied(values: Any) -> Any:
    """torch's operators refuse a result that is one of the inputs, or has other strides on another path."""
    return tree_map(
        lambda x: x.clone(memory_format=torch.contiguous_format) if isinstance(x, torch.Tensor) else x, values
    )


def _through_torch(helper: str, run: Callable[[], T]) -> T:
    if torch.compiler.is_dynamo_compiling():
        return run()
    try:
        return run()
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ExportError(
            f"torch.{helper} cannot capture this call ({reason})", "export the model with exportsafe.export"
        ) from error


def _check_now(condition: torch.Tensor, message: str) -> None:
    if active_trace() is not None:
        tracing.check(condition, message)
    elif not condition:
        raise RuntimeError(message)


def _refuse_check(condition, message):  # type: ignore[no-untyped-def]
    raise ExportError(
        f"torch.onnx.export would drop the check {message!r}", "export the model with exportsafe.export"
    )


torch.library.define(_CHECK, "(Tensor condition, str message) -> ()")
torch.library.impl(_CHECK, "default", _check_now)
torch.library.register_fake(_CHECK, lambda condition, message: None)
has_side_effect(torch.ops.exportsafe.check.default)
register_lowering(_CHECK, _refuse_check)
OWN_OPERATORS[torch.ops.exportsafe.check.default] = _check_now
