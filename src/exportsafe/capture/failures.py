"""Explains an exception that escaped a trace. Whether the model or the tracer is at fault is found out by
running the model."""

import traceback
from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.boundary.example_call import ExampleCall
from exportsafe.checking.preservation import preserved
from exportsafe.compat import messages
from exportsafe.errors import ExportError, Location, raised_at
from exportsafe.source_files import is_installed
from exportsafe.tracing.core.rejections import blame_rule


class TraceFailed(Exception):
    """Carries such an exception, as its cause, out of the trace."""


def _eager_error(model: Callable[..., Any], call: ExampleCall) -> Exception | None:
    examples = (entry.example for entry in call.inputs)
    leaves = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in examples]
    args, kwargs = call.spec.unflatten(leaves)
    with preserved(model):
        try:
            model(*args, **kwargs)
        except Exception as error:
            return error
    return None


def _describe(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip()


def explain(
    error: BaseException, model: Callable[..., Any], call: ExampleCall, start: Location | None
) -> ExportError:
    """`start` is the model's first line, for an error that none of its lines is to blame for."""
    if (eager := _eager_error(model, call)) is not None:
        cause = f"the eager model fails on the example ({_describe(eager)})"
        return ExportError(cause, "give inputs that the model accepts", location=raised_at(eager) or start)
    location = raised_at(error) or start
    if (blamed := blame_rule(error, location)) is not None:
        return blamed
    cause = f"the model runs eagerly, but exportsafe cannot trace this line ({_describe(error)})"
    cure = "write it with other operations"
    if location is not None and is_installed(location.file):
        cure = "give one of the functions on the way here a stand-in, with exportsafe.Pattern(...).intercepts"
    if any(entry.axes for entry in call.inputs) and messages.names_symbolic_number(error):
        cure = f"make the sizes that it uses static, or {cure}"
    return ExportError(cause, cure, location=location)
