"""A variable that a loop carries in one of several forms, such as None until some iteration sets it."""

from exportsafe.tracing.control.paths import fork
from exportsafe.tracing.control.snapshots import describe, snapshot_of
from exportsafe.tracing.core.journal import UNBOUND, UNUSED, Box, Place
from exportsafe.tracing.core.trace import current


class Alternatives:
    """Between iterations the variable is a tag, and a box for each form."""

    def __init__(self, variable: Place) -> None:
        self.variable, self.trace = variable, current()
        self.tag = Box(0, self.trace.journal.clock)
        self.boxes: dict[str, Box] = {}

    def pack(self) -> None:
        journal, name, value = self.trace.journal, self.variable.name, self.variable.get()
        if value is UNBOUND and name in self.trace.control.dropped:
            self.trace.control.dropped[name]()  # a branch could not merge it, and must leave that to the loop
        if value is not UNUSED:
            form = describe(snapshot_of(self.trace, value, journal.clock))
            journal.set(self.boxes.setdefault(form, Box(UNUSED, self.tag.birth, f"'{name}'")), value)
            journal.set(self.tag, list(self.boxes).index(form))
        journal.set(self.variable, UNUSED)

    def unpack(self) -> None:
        """Forks on the tag. The latest form is the one that the loop is meant to reach."""
        first, *later = [(tag, box) for tag, box in enumerate(self.boxes.values()) if box.value is not UNUSED]
        chosen = next(
            (box for tag, box in reversed(later) if fork(self.tag.value == tag, usual=True)), first[1]
        )
        self.trace.control.dropped.pop(self.variable.name, None)
        self.trace.journal.set(self.variable, chosen.value)
