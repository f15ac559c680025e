"""NumPy's functions that move elements, under their names and with their signatures."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.foreign.numpy.operands import (
    along,
    as_array,
    as_tuple,
    each,
    lift,
    number,
    promoted,
    refuse,
)
from exportsafe.capture.foreign.numpy.subscripts import flipped
from exportsafe.tracing.control.segments import has_segment
from exportsafe.tracing.functions import lists
from exportsafe.tracing.primitives import check

Tensor = torch.Tensor
Function = Callable[..., Any]


def _joining(join: Function, new_axis: bool) -> Function:
    def compute(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
        parts = each(lambda a: along(a, axis)[0], list(iter(arrays)))
        if has_segment(parts):
            return as_array(lists.concatenate(parts, axis or 0, new_axis), dtype)
        return as_array(join(promoted(*parts), axis or 0), dtype)

    return compute


concatenate = _joining(torch.cat, new_axis=False)


def _hstack(tup: Any) -> Tensor:
    parts = each(lambda a: torch.atleast_1d(lift(a)), list(tup))
    return concatenate(parts, 0 if lists.item_at(parts, 0).ndim == 1 else 1)


def _split(ary: Any, indices_or_sections: Any, axis: int = 0, *, equally: bool) -> list[Tensor]:
    x, cuts = lift(ary), number(indices_or_sections)
    if equally and not isinstance(cuts, tuple):
        check(x.shape[axis] % cuts == 0, "ValueError: array split does not result in an equal division")
    return list(x.tensor_split(lift(indices_or_sections) if has_segment(cuts) else cuts, axis))


def _expand_dims(a: Any, axis: Any) -> Tensor:
    x, axes = lift(a), as_tuple(axis)
    for n in sorted(n % (x.ndim + len(axes)) for n in axes):
        x = x.unsqueeze(n)
    return x


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    x, widths = lift(array), as_tuple(pad_width)
    pairs = [*widths] if isinstance(widths[0], tuple) else [widths]
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or lift(constant_values).ndim:
        refuse(f"NumPy's pad in mode {mode!r} with these arguments")
    for axis, pair in enumerate(pairs * x.ndim if len(pairs) == 1 else pairs):
        before, after, size = pair[0], pair[-1], x.shape[axis]
        check((before >= 0) & (after >= 0), "ValueError: index can't contain negative values")
        if mode == "constant":
            filler = lift(constant_values).to(x.dtype)
            ends = [filler.expand(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after)]
            x = torch.cat([ends[0], x, ends[1]], axis)
            continue
        steps = torch.arange(before + size + after) - before
        period = torch.sym_max(2 * size - 2, 1) if mode == "reflect" else 2 * size
        if mode in ("reflect", "symmetric"):
            steps = torch.minimum(steps % period, period - int(mode == "symmetric") - steps % period)
        x = x.index_select(axis, steps % size if mode == "wrap" else steps.clamp(0, size - 1))
    return x


def _take(a: Any, indices: Any, axis: Any = None) -> Tensor:
    x, axis = along(a, axis)
    index: Any = *[slice(None)] * (axis % x.ndim), lift(indices).long()
    return x[index].clone()


def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    x, axis = along(arr, axis)
    index = lift(indices).long()
    return x.take_along_dim(torch.where(index < 0, index + x.shape[axis], index), axis)


def _repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, axis = along(a, axis)
    counts = number(repeats)
    return x.repeat_interleave(lift(repeats).long() if isinstance(counts, tuple) else counts, axis)


FUNCTIONS: dict[str, Function] = {
    "concatenate": concatenate,
    "stack": _joining(torch.stack, new_axis=True),
    "hstack": _hstack,
    "vstack": lambda tup: concatenate(each(lambda a: torch.atleast_2d(lift(a)), list(tup))),
    "dstack": lambda tup: concatenate(each(lambda a: torch.atleast_3d(lift(a)), list(tup)), 2),
    "column_stack": lambda tup: torch.column_stack(promoted(*map(lift, tup))),
    "append": lambda arr, values, axis=None: concatenate([arr, values], axis),
    "split": functools.partial(_split, equally=True),
    "array_split": functools.partial(_split, equally=False),
    "shape": lambda a: tuple(lift(a).shape),
    "ndim": lambda a: lift(a).ndim,
    "size": lambda a, axis=None: lift(a).numel() if axis is None else lift(a).shape[axis],
    "reshape": lambda a, shape: lift(a).reshape(as_tuple(shape)),
    "ravel": lambda a: lift(a).ravel(),
    "transpose": lambda a, axes=None: lift(a).permute(number(axes) or (*reversed(range(lift(a).ndim)),)),
    "moveaxis": lambda a, source, destination: lift(a).movedim(*number((source, destination))),
    "squeeze": lambda a, axis=None: lift(a).squeeze() if axis is None else lift(a).squeeze(number(axis)),
    "expand_dims": _expand_dims,
    "broadcast_to": lambda array, shape: lift(array).expand(as_tuple(shape)),
    "flip": lambda m, axis=None: flipped(lift(m), as_tuple([*range(lift(m).ndim)] if axis is None else axis)),
    "flipud": lambda m: flipped(lift(m), [0]),
    "fliplr": lambda m: flipped(lift(m), [1]),
    "roll": lambda a, shift, axis=None: lift(a).roll(as_tuple(shift), () if axis is None else as_tuple(axis)),
    "tile": lambda A, reps: lift(A).tile(as_tuple(reps)),
    "repeat": _repeat,
    "pad": pad,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "tril": lambda m, k=0: lift(m).tril(number(k)),
    "triu": lambda m, k=0: lift(m).triu(number(k)),
    "diag": lambda v, k=0: lift(v).diag(number(k)),
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: lift(a).diagonal(offset, axis1, axis2),
}
