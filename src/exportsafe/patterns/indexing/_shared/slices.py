"""Writes to slices along one axis, which the tracer remembers so that a series of them can be joined."""

import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns.indexing._shared.arithmetic import NEUTRAL, Step, peel
from exportsafe.patterns.indexing._shared.layout import (
    LARGE,
    WIDE,
    along,
    is_single,
    may_be_wide,
    origin,
    worth_tuning,
)
from exportsafe.patterns.indexing._shared.selection import Selection, write
from exportsafe.rules import Integer, known, onnx_op, same_value
from exportsafe.tracing.aten import slice_writes
from exportsafe.tracing.core.tensors import as_tensor, value_of

aten = torch.ops.aten
_THIN = 8  # a part up to this fraction of its axis is scattered even element by element


def _read_of(x: Tensor, dim: int) -> tuple[Tensor, tuple[Any, ...]] | None:
    """The tensor and the bounds that `x` is a slice or a selection of, on this axis."""
    op, args, _ = origin(x)
    if op not in (aten.slice.Tensor, aten.select.int) or len(args) < 2 or args[1] % args[0].ndim != dim:
        return None
    return args[0], args[2:] if op is aten.select.int else (*args[2:], *(None, None, 1)[len(args) - 2 :])


def _same_bounds(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(
        m is n or (m is not None and n is not None and known(m == n)) for m, n in zip(a, b, strict=True)
    )


def _arithmetic(x: Tensor, src: Tensor, dim: int, bounds: tuple[Any, ...], span: range) -> Any:
    """The steps that make `src` of what it overwrites, or None."""
    root, found = peel(src)
    read = _read_of(root, dim)
    if read is None or not _same_bounds(read[1], bounds):
        return None
    then, now = (slice_writes.locate(value_of(t), dim, span.start, span.stop) for t in (read[0], x))
    return found if then[0].id == now[0].id and then[1] == now[1] else None


def _by_channel(whole: slice_writes.SliceWrites) -> Tensor:
    """Applies each part's arithmetic to the whole tensor at once, with a neutral operand elsewhere."""
    x: Tensor = as_tensor(whole.base)
    dim = whole.dim
    waiting: list[list[Step]] = [[] for _ in range(x.shape[dim])]
    for part in whole.parts:
        waiting[part.start : part.stop] = [list(part.recipe) for _ in range(part.start, part.stop)]
    first = dim  # broadcasting is slow over short rows, so the operand covers more axes
    while first and known(math.prod(x.shape[first:]) < LARGE // WIDE):
        first -= 1
    while any(waiting):
        name = next(filter(None, waiting))[0][0]
        numbers = [todo.pop(0)[1] if todo and todo[0][0] == name else NEUTRAL[name] for todo in waiting]
        operand = along(torch.tensor(numbers, dtype=x.dtype, device=x.device), dim - first, x.ndim - first)
        x = onnx_op(name, x, operand.expand(x.shape[first:]))
    return x


def scattered(x: Tensor, src: Tensor, dim: int, positions: Tensor) -> Tensor:
    return write(Selection(x, [dim], [positions], distinct=True), src)


def scatter_pays(x: Tensor, dim: int, length: Integer) -> bool:
    """A scatter copies the tensor once, where slicing and joining copy it twice."""
    if not worth_tuning(x.numel()):
        return False
    row = x.shape[dim + 1 :]
    if may_be_wide(row):
        return not known(2 * length > x.shape[dim])
    return is_single(row) and known(_THIN * length <= x.shape[dim])


def assign_fixed(x: Tensor, src: Tensor, dim: int, bounds: tuple[Any, ...], span: range) -> Any:
    """Remembers the parts, so that a series of writes ends as one Concat and the earlier ones fall away."""
    if not span:
        return x.clone()
    short_rows = known(math.prod(x.shape[dim:]) <= WIDE) and worth_tuning(x.numel())
    recipe = _arithmetic(x, src, dim, bounds, span) if short_rows else None
    src = src if src.ndim == x.ndim else src.unsqueeze(dim)
    whole = slice_writes.overwritten(
        value_of(x), dim, slice_writes.WrittenSlice(span.start, span.stop, value_of(src), recipe)
    )
    if all(part.recipe for part in whole.parts):
        result = _by_channel(whole)
    elif len(whole.parts) == 1 and scatter_pays(x, dim, len(span)):
        result = scattered(as_tensor(whole.base), src, dim, steps(len(span), x) + span.start)
    else:
        result = as_tensor(slice_writes.join(whole, _gap))
    slice_writes.remember(value_of(result), whole)
    return result


def _gap(base: Any, dim: int, start: int, stop: int) -> Any:
    return value_of(aten.slice(as_tensor(base), dim, start, stop))


def is_idle(x: Tensor, src: Tensor, dim: int, bounds: tuple[Any, ...]) -> bool:
    """`x[i] += y` writes through the view, and then assigns the view to itself."""
    read = _read_of(src, dim)
    return read is not None and same_value(read[0], x) and _same_bounds(read[1], bounds)
