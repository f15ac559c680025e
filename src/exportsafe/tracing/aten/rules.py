"""Offers a call to the rules for it, and keeps track of whose fault it is if one breaks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exportsafe.tracing.aten.signatures import arguments_for
from exportsafe.tracing.core.parts import RuleCall
from exportsafe.tracing.core.settings import Rule
from exportsafe.tracing.core.trace import Trace, current, running


def apply_rules(
    trace: Trace,
    rules: list[Rule],
    target: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    as_given: bool = False,
) -> Any:
    """The result of the first rule that accepts. A rule never applies to its own calls.

    The arguments are bound by the target's signature, unless `as_given`, as an operator's are.
    """
    stack = trace.stack.rules
    for rule in rules:
        if any(rule is outer.rule for outer in stack):
            continue
        arguments = (args, kwargs) if as_given else arguments_for(rule.function, target, args, kwargs)
        call, result = RuleCall(rule, target), NotImplemented
        stack.append(call)
        try:
            if arguments is None:
                call.reason = "the rule's parameters do not fit this call"
            else:
                result = rule.function(*arguments[0], **arguments[1])
        except Exception as error:
            vars(error).setdefault("exportsafe_rule", rule)
            raise
        finally:
            stack.pop()
        if result is not NotImplemented:
            trace.report(rule.pattern)
            return result
        if not stack:
            trace.log.declined[rule.pattern, trace.location(), call.reason] = None
    return NotImplemented


def decline(reason: str) -> Any:
    """What a rule returns to leave the call to the next one. `program.declined` lists the reasons."""
    trace = running()
    if trace is not None and trace.stack.rules:
        trace.stack.rules[-1].reason = reason
    return NotImplemented


def called_operator() -> Any:
    """For a rule that serves several targets: the overload or the function that was called."""
    return current().stack.rules[-1].target


def operator_name() -> str:
    """The name of `called_operator()`, such as "add" for aten.add.Tensor."""
    return str(called_operator().__name__).partition(".")[0]
