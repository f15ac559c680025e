"""Sees the torch functions that an eager run calls, each with its line."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch

from exportsafe.compat.eager import GRADIENT_SWITCH
from exportsafe.errors import Location
from exportsafe.source_files import is_user_file

_ABOUT_LAYOUT = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "is_complex"}
_ABOUT_LAYOUT |= {"__len__", "__set__", "__hash__", "__repr__", "__format__", GRADIENT_SWITCH}
_COMPUTED_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag"}


def function_name(function: Any) -> str:
    name = getattr(function, "__name__", str(function))
    return getattr(function.__self__, "__name__", name) if name == "__get__" else name


def spoken_name(function: Any) -> str:
    name = function_name(function)
    special = {"__getitem__": "indexing", "__setitem__": "index assignment"}
    return special.get(name, f"{name.strip('_') if name.startswith('__') else name}()")


class CallWatcher(torch.overrides.TorchFunctionMode):
    """Hands each outermost call that computes something to `visit`, which must make it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._module_names = {id(module): name for name, module in modules}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function_name(func), kwargs or {}
        is_getter = getattr(func, "__name__", "") == "__get__"
        if name in _ABOUT_LAYOUT or (is_getter and name not in _COMPUTED_ATTRIBUTES):
            return func(*args, **kwargs)
        return self.visit(self._locate(), func, args, kwargs)

    def visit(
        self, location: Location, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        raise NotImplementedError

    def _locate(self) -> Location:
        """Without a line of the user's anywhere, as for a stock layer on the command line, it is line 0."""
        frame: FrameType | None = sys._getframe(2)
        place, module = None, None
        while frame is not None and (place is None or module is None):
            code = frame.f_code
            if place is None and is_user_file(code.co_filename):
                place = code.co_filename, frame.f_lineno
            if module is None and code.co_name == "forward":
                module = self._module_names.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        return Location(*(place or ("", 0)), module or "")
