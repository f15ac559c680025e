"""The errors that exportsafe raises, and the places in user code that they point at."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

import torch

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_PACKAGE = os.path.dirname(__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_TORCH_MODEL_CODE = tuple(
    os.path.join(_TORCH, part) for part in ("nn", "distributions", "functional.py", "masked", "signal", "ao")
)
_TOOLING = ("sympy", "onnxscript", "onnx_ir", "numpy", "scipy")
_EXAMPLES = os.path.join(_PACKAGE, "recipes", "")


@dataclass(frozen=True)
class Location:
    """A line of the user's code, and the path of the module that was running it."""

    file: str
    line: int
    module: str = ""

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class ExportError(RuntimeError):
    """The model cannot be exported faithfully. Names the line, the cause and the cure."""

    def __init__(
        self, cause: str, cure: str = "", pattern: str | None = None, location: Location | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.cure, self.pattern = cause, cure, pattern
        self.location = location or caller()

    def __str__(self) -> str:
        text = f"{self.location}: {self.cause}" if self.location else self.cause
        if self.cure:
            text += f"; {self.cure}"
        if self.pattern:
            text += f" (see: {self.pattern})"
        if self.location and self.location.source:
            text += f"\n    {self.location.source}"
        return text


def is_standard_library(file: str) -> bool:
    return file.startswith("<frozen") or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def is_ours(file: str) -> bool:
    """Recipes ship inside the package, but play the part of a user's model."""
    return file.startswith(_PACKAGE) and not file.startswith(_EXAMPLES)


@functools.lru_cache(maxsize=4096)
def is_user_file(file: str) -> bool:
    tooling = any(f"{os.sep}{name}{os.sep}" in file for name in _TOOLING)
    return not (is_ours(file) or file.startswith(_TORCH) or is_standard_library(file) or tooling)


def is_model_code(file: str) -> bool:
    """The user's code, and the parts of torch that are written like it."""
    return is_user_file(file) or file.startswith(_TORCH_MODEL_CODE)


def _first_user_line(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    for frame, line in frames:
        if is_user_file(frame.f_code.co_filename):
            return Location(frame.f_code.co_filename, line)
    return None


def caller() -> Location | None:
    """The innermost running line outside torch and exportsafe."""
    return _first_user_line(traceback.walk_stack(sys._getframe(1)))


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the error's traceback outside torch and exportsafe."""
    return _first_user_line(reversed(list(traceback.walk_tb(error.__traceback__))))
