"""Offers a call to the rules for it, and keeps track of whose fault it is if one breaks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exportsafe.tracing.aten.signatures import arguments_for
from exportsafe.tracing.core.settings import Rule
from exportsafe.tracing.core.trace import Trace


def apply_rules(
    trace: Trace,
    rules: list[Rule],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    intercepted: Callable[..., Any] | None = None,
) -> Any:
    """The result of the first rule that accepts. A rule never applies to its own calls.

    Calls to an `intercepted` function are bound by its signature; those to an operator follow its schema.
    """
    for rule in rules:
        if any(rule is running for running in trace.stack.rules):
            continue
        call = arguments_for(rule.function, intercepted, args, kwargs) if intercepted else (args, kwargs)
        if call is None:
            continue
        trace.stack.rules.append(rule)
        try:
            result = rule.function(*call[0], **call[1])
        except Exception as error:
            vars(error).setdefault("exportsafe_rule", rule)
            raise
        finally:
            trace.stack.rules.pop()
        if result is not NotImplemented:
            trace.report(rule.pattern)
            return result
    return NotImplemented
