"""Turns a torch function into a member of `exportsafe.ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from exportsafe.compat.compilers import is_exporting
from exportsafe.helpers import operator
from exportsafe.helpers.fakes import fake_of

F = TypeVar("F", bound=Callable[..., Any])


def offer(name: str, function: F) -> F:
    """Saved programs hold `name`, so it never changes."""
    key = f"ops.{name}"
    result_type = getattr(torch.return_types, function.__name__, tuple)
    operator.register(key, function, fake_of(function))

    def offered(*args: Any, **kwargs: Any) -> Any:
        if not is_exporting():
            return function(*args, **kwargs)
        if kwargs.pop("out", None) is not None:
            raise TypeError(f"{name}(): out cannot be exported; use the result instead")
        results = operator.call(key, args, kwargs)
        if name == "histogramdd":
            return result_type((results[0], tuple(results[1:])))
        return results[0] if len(results) == 1 else result_type(tuple(results))

    offered.__name__ = offered.__qualname__ = name
    offered.__module__, offered.__doc__ = "exportsafe.ops", function.__doc__
    return cast(F, offered)
