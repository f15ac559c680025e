"""`set()` of numbers whose count is known only at run time."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from exportsafe.capture.python.values import mappings, sequences
from exportsafe.tracing.control.paths import fork, join
from exportsafe.tracing.control.segments import has_segment, length_of, refuse_segment
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.lists import build_tensor, item_at


class Distinct(list[Any]):
    """Can be counted, searched and looped over, in ascending order: Python leaves a set's order open."""

    def _refuse(self, *args: Any) -> NoReturn:
        refuse_segment("this use of a set made of")

    add = discard = update = union = intersection = difference = issubset = issuperset = _refuse
    __and__ = __or__ = __sub__ = __xor__ = pop = remove = _refuse


def set_(iterable: Any = ()) -> Any:
    items = list(sequences.parts(iterable))
    if not has_segment(items):
        if not any(map(mappings.is_symbolic, items)):
            return current().journal.born(set(items))
        distinct: set[Any] = set()
        for item in items:
            distinct.add(mappings.resolve(distinct, item) if mappings.needs_search(distinct, item) else item)
        return current().journal.born(distinct)

    def members() -> torch.Tensor:
        if fork(length_of(items) > 0) and not isinstance(item_at(items, 0), (int, torch.SymInt)):
            refuse_segment("a set of anything but integers from")
        return build_tensor(items, torch.int64).unique()

    return Distinct(join(members).tolist())
