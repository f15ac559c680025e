"""NumPy's indexing, where it differs from torch's."""

from typing import Any

import torch

from exportsafe.capture.foreign.numpy.operands import is_weak, lift, number
from exportsafe.tracing.core.cells import View
from exportsafe.tracing.core.tensors import Traced, read, ref_of, value_of

Tensor = torch.Tensor


def flipped(x: Tensor, axes: Any) -> Tensor:
    """Unlike torch's `flip`, a view."""
    parent = ref_of(x)
    value = value_of(x.flip(axes))
    return Traced(View(parent, lambda x: x.flip(axes), lambda _, new: new.flip(axes), read(parent).id, value))


def _entry(entry: Any) -> Any:
    if isinstance(entry, slice):
        return slice(*number((entry.start, entry.stop, entry.step)))
    if entry is None or entry is ... or is_weak(entry):
        return entry
    index = lift(entry)
    return index if index.dtype == torch.bool else index.long() if index.ndim else index.item()


def _width(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.dtype == torch.bool:
        return entry.ndim
    return 0 if entry is None or entry is ... or isinstance(entry, (bool, torch.SymBool)) else 1


def translate(x: Tensor, index: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """A view of `x`, and the index with which torch picks the same elements from it."""
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else [index])]
    has_arrays = any(isinstance(entry, Tensor) and entry.ndim for entry in entries)
    axis, spare = 0, x.ndim - sum(map(_width, entries))
    for position, entry in enumerate(entries):
        if isinstance(entry, slice) and entry.step is not None and entry.step < 0:
            start, stop = (bound if bound is None else -1 - bound for bound in (entry.start, entry.stop))
            x, entries[position] = flipped(x, [axis]), slice(start, stop, -entry.step)
        elif has_arrays and is_weak(entry) and _width(entry):
            entries[position] = lift(entry)[None]  # an integer counts as an array for the order of the axes
        axis += spare if entry is ... else _width(entry)
    return x, tuple(entries)
