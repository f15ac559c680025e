"""Answers a model that asks whether it is being exported, and remembers the lines that asked."""

import contextlib
import sys
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from exportsafe.errors import Location
from exportsafe.source_files import is_ours, is_user_file
from exportsafe.tracing.core.trace import current


@dataclass
class ExportQuestion:
    """The answer is yes, except on the lines that are to run as they do eagerly.

    Attributes:
        eager_lines: None stands for every line outside torch.
        asked: the lines outside torch that have asked, in order.
    """

    eager_lines: Collection[Location] | None = ()
    asked: dict[Location, None] = field(default_factory=dict)

    def answer(self) -> bool:
        frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
        place = next(Location(file, line) for file, line in frames if not is_ours(file))
        if not is_user_file(place.file):
            return True
        self.asked[place] = None
        return self.eager_lines is not None and place not in self.eager_lines


@dataclass
class Asking:
    """The question within one trace."""

    question: ExportQuestion = field(default_factory=ExportQuestion)
    was_asked: bool = False
    overrides: list[tuple[bool, list[bool]]] = field(default_factory=list)


def is_exporting() -> bool:
    asking = current().state(Asking)
    asking.was_asked = True
    if not asking.overrides:
        return asking.question.answer()
    answer, given = asking.overrides[-1]
    given.append(answer)
    return answer


@contextlib.contextmanager
def answering(answer: bool, given: list[bool]) -> Iterator[None]:
    """Inside, this is the answer, and it is added to `given` each time."""
    overrides = current().state(Asking).overrides
    overrides.append((answer, given))
    try:
        yield
    finally:
        overrides.pop()
