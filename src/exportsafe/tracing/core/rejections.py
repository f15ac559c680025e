"""Tells the errors that eager raises too, on which the graph must fail, from the tracer's own."""

import dis
import os
from collections.abc import Hashable
from typing import TypeVar

from exportsafe.compat import messages
from exportsafe.errors import ExportError, Location, raised_at
from exportsafe.source_files import is_model_code, is_operator_code
from exportsafe.tracing.core.settings import Restart, Rule
from exportsafe.tracing.core.trace import Trace, current

E = TypeVar("E", bound=BaseException)
_ARGUMENT_ERRORS = (RuntimeError, ValueError, IndexError)


def rejection(error: E, location: Location | None = None) -> E:
    """Marks an error that the eager model raises too: the graph must fail on this path."""
    if not hasattr(error, "exportsafe_rejects"):
        error.exportsafe_rejects = location or current().location()  # type: ignore[attr-defined]
    return error


def is_rejection(error: BaseException) -> bool:
    """Whether the error was marked as one, or comes from a `raise` or `assert` that eager runs too."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is not None:
        code = last.tb_frame.f_code
        deliberate = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        checks_arguments = is_operator_code(code.co_filename) and type(error) in _ARGUMENT_ERRORS
        if deliberate and (
            is_model_code(code.co_filename) or checks_arguments or messages.is_failed_check(code)
        ):
            rejection(error, raised_at(error))
    return hasattr(error, "exportsafe_rejects")


def failure_message(location: Location | None, text: str) -> str:
    where = f"{os.path.basename(location.file)}:{location.line}: " if location else ""
    return where + " ".join(text.split())[:200]


def learn_unmerged(trace: Trace, site: Hashable) -> None:
    if site not in trace.hints.unmerged:
        trace.hints.unmerged.add(site)
        raise Restart("the paths of a branch cannot be merged where it ends")


def unset_variable(error: BaseException) -> str | None:
    return str(error).split("'")[1] if isinstance(error, NameError) and "'" in str(error) else None


def notice_dropped(trace: Trace, error: BaseException) -> None:
    """A variable that a merge left unset is read after all."""
    name = unset_variable(error)
    if name in trace.control.dropped:
        trace.control.dropped[name]()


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
