"""Custom autograd Functions: their `forward` where it can be traced, and otherwise their `symbolic`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, MethodType
from typing import Any

import torch

from exportsafe.capture.export_question import answering
from exportsafe.capture.foreign.attempts import attempt
from exportsafe.capture.foreign.symbolic import PATTERN, run_symbolic
from exportsafe.compat import dispatch
from exportsafe.errors import ExportError
from exportsafe.tracing.core.program import Node, argument_leaves, map_arguments
from exportsafe.tracing.core.tensors import known_data, value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, unwrap
from exportsafe.tracing.functions.gradients import is_tracked
from exportsafe.tracing.functions.mode import function_mode

Call = Callable[[Any], Callable[..., Any]]
Function = torch.autograd.Function


def stand_in(callee: Any, call: Call) -> Callable[..., Any] | None:
    """For torch's own `apply`, which is a Python method in some releases and a built-in one in others."""
    function = callee.__self__ if isinstance(callee, (MethodType, BuiltinMethodType)) else None
    if not isinstance(function, type) or not issubclass(function, Function):
        return None
    is_apply = callee == inspect.getattr_static(Function, "apply").__get__(None, function)
    return functools.partial(_apply, function, call) if is_apply else None


def _takes_context(function: Any) -> bool:
    return function.setup_context is Function.setup_context


def _new_context(args: tuple[Any, ...]) -> Any:
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    return current().journal.born(context)


def _apply(function: Any, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not _takes_context(function):
        bound = inspect.signature(function.forward).bind(*[None][: _takes_context(function)], *args, **kwargs)
        bound.apply_defaults()
        args = bound.args[_takes_context(function) :]
    args = function_mode().leaves.substituted(args) if torch.is_grad_enabled() else args
    if not (torch.is_grad_enabled() and is_tracked(args)):
        return _forward(function, call, _new_context(args), args)

    class Recorded(Function):
        @staticmethod
        def forward(context: Any, *inputs: Any) -> Any:
            with dispatch.autograd_dispatch(False):
                result = _forward(function, call, context, inputs)
                if not _takes_context(function):
                    call(function.setup_context)(context, inputs, result)
            return result

        @staticmethod
        def backward(context: Any, *gradients: Any) -> Any:
            own = function.vjp if function.backward is Function.backward else function.backward
            with trace.running(), trace.active(), dispatch.autograd_dispatch(False):
                return call(own)(context, *gradients)

    trace = current()
    with dispatch.autograd_dispatch(True):
        return Recorded.apply(*args)


def _reads(nodes: Iterable[Node], reached: set[int]) -> set[int]:
    """Adds the values that are computed from the elements of those in `reached`."""
    for node in nodes:
        for block in node.blocks:
            _reads(block.nodes, reached)
        sources = [*node.reads(), *(value for block in node.blocks for value in block.outputs)]
        if node.op != "Shape" and "_like" not in str(node.op) and any(x.id in reached for x in sources):
            reached.update(value.id for value in node.outputs)
    return reached


def _forward(function: Any, call: Call, context: Any, args: tuple[Any, ...]) -> Any:
    trace, inputs = current(), (*[context][: _takes_context(function)], *args)

    def run() -> Any:
        return call(function.forward)(*inputs)

    if not hasattr(function, "symbolic"):
        return run()
    asked, first_node = list[bool](), len(trace.recording.block.nodes)
    given = {value.id for value in map(value_of, _tensors(args)) if not value.constant}

    def run_if(exporting: bool) -> Any:
        with answering(exporting, asked):
            return run()

    def is_no_stub(result: Any) -> bool:
        reached = _reads(trace.recording.block.nodes[first_node:], set(given))
        return not asked and (not given or any(value_of(x).id in reached for x in _tensors(result)))

    traced, outcome = attempt(lambda: run_if(True), is_no_stub)
    if traced:
        return outcome
    example = functools.cache(
        lambda: _for_real(function, inputs) if isinstance(outcome, Exception) else outcome
    )
    is_placeholder = not asked and not isinstance(outcome, Exception)
    translated, result = attempt(lambda: run_symbolic(function, args, example, is_placeholder))
    if translated:
        trace.report(PATTERN)
        return result
    if asked and (eager := attempt(lambda: run_if(False)))[0]:
        return eager[1]
    raise result


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in argument_leaves(tree) if isinstance(x, torch.Tensor)]


def _for_real(function: Any, inputs: tuple[Any, ...]) -> Any:
    """Runs `forward` on blank tensors, for the dtype and rank of its results."""
    trace = current()

    def example_of(number: Any) -> Any:
        size = unwrap(number)
        symbols = getattr(size, "free_symbols", ())
        return int(size.xreplace({x: trace.symbols.examples.get(x, 2) for x in symbols})) if symbols else size

    def blank(thing: object) -> Any:
        if not isinstance(thing, torch.Tensor):
            return example_of(thing) if isinstance(thing, SYMBOLIC) else thing
        data, shape = known_data(thing), [*map(example_of, thing.shape)]
        with dispatch.real_tensors():
            return (
                torch.zeros(shape, dtype=thing.dtype, device=thing.device) if data is None else data.clone()
            )

    try:
        real = map_arguments(blank, inputs)
        with dispatch.real_tensors(), torch.no_grad():
            return function.forward(*real)
    except Exception as error:
        cause = (
            f"the dtype and rank of {function.__name__}'s result are unknown, as its forward raises {error!r}"
        )
        raise ExportError(cause, "call setType on the result in its symbolic", PATTERN) from error
