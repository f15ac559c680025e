"""The errors that exportsafe raises, and the places in user code that they point at."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import FrameType

from torch.onnx.errors import OnnxExporterError

from exportsafe.source_files import is_block, is_installed, is_user_file


@dataclass(frozen=True)
class Location:
    """A line of the user's code, and the path of the module that was running it.

    For a line in an installed library, `callers` are the calls that led there, from the user's own line on.
    """

    file: str
    line: int
    module: str = ""
    callers: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class ExportError(OnnxExporterError):
    """The model cannot be exported faithfully. Names the line, the cause and the cure."""

    def __init__(
        self, cause: str, cure: str = "", pattern: str | None = None, location: Location | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.cure, self.pattern = cause, cure, pattern
        self.location = _with_callers(location) if location else caller()

    def __str__(self) -> str:
        text = f"{self.location}: {self.cause}" if self.location else self.cause
        if self.cure:
            text += f"; {self.cure}"
        if self.pattern:
            text += f" (see: {self.pattern})"
        if self.location and self.location.source:
            text += f"\n    {self.location.source}"
        if self.location and self.location.callers:
            calls = (Location(*place) for place in self.location.callers)
            text += "\nreached from:" + "".join(f"\n  {call}: {call.source}" for call in calls)
        return text


def _locate(frames: Iterator[tuple[FrameType, int | None]]) -> Location | None:
    """`frames` run from the innermost outwards, each with its line, or None for the one that it is at."""
    places: list[tuple[str, int]] = []
    block_in = None
    for frame, line in frames:
        file = frame.f_code.co_filename
        if not is_user_file(file):
            continue
        if file != block_in:
            places.append((file, line or frame.f_lineno))
        if not is_installed(file):
            break
        block_in = file if is_block(frame.f_code.co_name) else None
    return Location(*places[0], callers=tuple(places[:0:-1])) if places else None


def _stack(frame: FrameType | None) -> Iterator[tuple[FrameType, None]]:
    while frame is not None:
        yield frame, None
        frame = frame.f_back


def caller() -> Location | None:
    """The innermost running line outside torch and exportsafe."""
    return _locate(_stack(sys._getframe(1)))


def _with_callers(location: Location) -> Location:
    """A library's line that was not found on a stack is reached from where we are now."""
    here = caller() if is_installed(location.file) and not location.callers else None
    if here is None:
        return location
    last = () if (here.file, here.line) == (location.file, location.line) else ((here.file, here.line),)
    return replace(location, callers=(*here.callers, *last))


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the error's traceback outside torch and exportsafe."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if not any(is_user_file(frame.f_code.co_filename) for frame, _ in frames):
        return None
    return _locate(iter([*reversed(frames), *_stack(frames[0][0].f_back)]))


class TargetError(ExportError):
    """The model converts, but the chosen target cannot run this line."""
