"""Offers a call to the rules for it, and keeps track of whose fault it is if one breaks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exportsafe.errors import ExportError, Location
from exportsafe.tracing.core.signatures import arguments_for
from exportsafe.tracing.core.trace import Rule, Trace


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
        if any(rule is running for running in trace.running_rules):
            continue
        call = arguments_for(rule.function, intercepted, args, kwargs) if intercepted else (args, kwargs)
        if call is None:
            continue
        trace.running_rules.append(rule)
        try:
            result = rule.function(*call[0], **call[1])
        except Exception as error:
            vars(error).setdefault("exportsafe_rule", rule)
            raise
        finally:
            trace.running_rules.pop()
        if result is not NotImplemented:
            trace.report(rule.pattern)
            return result
    return NotImplemented


def blame_rule(error: BaseException, location: Location | None) -> ExportError | None:
    """The error to report, if this one came out of a rule."""
    rule: Rule | None = getattr(error, "exportsafe_rule", None)
    if rule is None:
        return None
    problem = f"{type(error).__name__}: {error}"
    avoid = f"pass disable=[{rule.pattern!r}] to export without it"
    if rule.built_in:
        cause = f"exportsafe's own rule for this line broke, which is our fault ({problem})"
        return ExportError(cause, f"{avoid}, and please report this", rule.pattern, location)
    cause = f"the rule of your pattern {rule.pattern!r} broke on this line ({problem})"
    return ExportError(cause, f"mend the rule, or {avoid}", location=location)
