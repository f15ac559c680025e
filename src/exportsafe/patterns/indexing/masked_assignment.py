import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced
from exportsafe.patterns.indexing._shared.arithmetic import peel
from exportsafe.patterns.indexing._shared.layout import (
    flat,
    is_single,
    may_be_wide,
    origin,
    same_shape,
    unexpanded,
    worth_tuning,
)
from exportsafe.patterns.indexing._shared.selection import MASKS, require_mask
from exportsafe.rules import (
    Pattern,
    Tier,
    broadcast,
    check,
    cond,
    constant_value,
    decline,
    known,
    onnx_op,
    same_value,
)

aten = torch.ops.aten
PATTERN = Pattern(
    "masked-assignment",
    title="Assigning under a mask",
    cause="The position of every selected element is listed and scattered to, even for whole rows, and a "
    "mask on an inner axis is not translated.",
    cure="Elements are chosen in one pass without listing them, and a mask of rows moves whole rows.",
)
_DEEPEST = 8  # operators between `x[mask]` and the values that are assigned
_BLENDED = 2**15  # elements from which arithmetic beats Where, whose branch the CPU cannot predict


def _blends(x: Tensor, mask: Tensor) -> bool:
    fine = same_shape(unexpanded(mask).shape, x.shape) and x.dtype in (torch.float32, torch.float64)
    return (
        fine and worth_tuning(x.numel()) and not known(x.numel() < _BLENDED) and not is_single(x.shape[-1:])
    )


def _finite(number: Any, dtype: torch.dtype) -> float | None:
    if isinstance(number, Tensor):
        data = constant_value(number) if is_single(number.shape) else None
        number = None if data is None else data.item()
    return (
        float(number) if isinstance(number, (int, float)) and abs(number) <= torch.finfo(dtype).max else None
    )


def _number(x: Tensor, number: float) -> Tensor:
    return x.new_full((), number)


def _fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    def choose() -> Tensor:
        return onnx_op("Where", mask, value, x, shape=x.shape, dtype=x.dtype)

    def subtract() -> Tensor:
        # Outside the mask this is -0.0 + x, which keeps the sign of a zero; inside, 0.0 less some zero.
        factor = onnx_op("Sub", mask.to(x.dtype), _number(x, 1))
        zeros = onnx_op("Mul", factor, _number(x, 0))
        return onnx_op("Sub", zeros, onnx_op("Mul", x, factor), shape=x.shape)

    number = _finite(value, x.dtype) if _blends(x, mask) else None
    if number != 0 or math.copysign(1, number) < 0:
        return choose()
    total = onnx_op("ReduceSum", x, keepdims=0, shape=[])  # finite only if every element is
    return cond(onnx_op("Abs", total) < math.inf, subtract, choose)


def _is_selection(part: Tensor, mask: Tensor, rank: int) -> Tensor | None:
    """The tensor of which `part` is `tensor[mask]`."""
    op, args, _ = origin(part)
    if op is not aten.index.Tensor or args[0].ndim != rank or len(args[1]) != 1 or args[1][0] is None:
        return None
    return args[0] if _same_mask(args[1][0], mask) else None


def _same_mask(a: Any, b: Any) -> bool:
    """Also where it was computed twice, as in `x[x > 0] = x[x > 0] * 2`."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return isinstance(a, (int, float)) and type(a) is type(b) and a == b
    if same_value(a, b):
        return True
    (op, args, kwargs), (other, others, more) = origin(a), origin(b)
    if op is None or op is not other or kwargs or more or a.dtype != torch.bool or not _is_pointwise(op):
        return False
    return len(args) == len(others) and all(map(_same_mask, args, others))


def _is_pointwise(op: Any) -> bool:
    return torch.Tag.pointwise in op.tags and torch.Tag.nondeterministic_seeded not in op.tags


def _everywhere(values: Any, mask: Tensor, rank: int, depth: int = _DEEPEST) -> Any:
    """What `values` would be if the mask selected everything, for a pointwise function of selections."""
    if not isinstance(values, Tensor) or (values.ndim <= 1 and is_single(values.shape)):
        return values
    if (whole := _is_selection(values, mask, rank)) is not None:
        return whole
    op, args, kwargs = origin(values)
    # Integer operators can fail on the elements that the mask leaves out.
    if op is None or not depth or not values.is_floating_point() or not _is_pointwise(op):
        return decline("the values are no pointwise function of floats under the same mask")
    if any(isinstance(option, Tensor) for option in kwargs.values()):
        return decline("the values come from a call with a tensor as a keyword")
    operands = []
    for argument in args:
        operands.append(_everywhere(argument, mask, rank, depth - 1))
        if operands[-1] is NotImplemented:
            return operands[-1]
    return op(*operands, **kwargs)


def _scaled(x: Tensor, mask: Tensor, values: Tensor) -> Tensor | None:
    """`x[mask] *= number`, by a factor that is exactly 1 outside the mask."""
    root, found = peel(values)
    source = _is_selection(root, mask, x.ndim)
    if len(found) != 1 or source is None or not same_value(source, x) or not _blends(x, mask):
        return None
    name, number = found[0][0], _finite(found[0][1], x.dtype)
    if not number or name not in ("Mul", "Div"):
        return None
    chosen, one = mask.to(x.dtype), _number(x, 1)
    real = np.float32 if x.dtype == torch.float32 else np.float64
    if (real(number) - real(1)) + real(1) == real(number):
        factor = onnx_op("Add", chosen * float(real(number) - real(1)), one)
    else:
        factor = onnx_op("Add", chosen * number, onnx_op("Sub", one, chosen, shape=x.shape))
    return onnx_op(name, x, factor)


@PATTERN.rewrites("index_put", priority=Tier.SPECIAL)
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    given = [(axis, entry) for axis, entry in enumerate(indices) if entry is not None]
    if accumulate or len(given) != 1 or given[0][1].dtype not in MASKS:
        return decline("it is no plain assignment under one mask")
    axis, mask = given[0][0], given[0][1].bool()
    require_mask(x, axis, mask)
    row, rank = x.shape[axis + mask.ndim :], x.ndim - mask.ndim + 1
    if values.ndim > rank:
        return decline("the values have more axes than the selection")
    if may_be_wide(row) and worth_tuning(x.numel()):
        return decline("whole rows are quicker to scatter")
    spread = mask.reshape([*[1] * axis, *mask.shape, *[1] * len(row)])
    shape = [*[1] * (rank - values.ndim), *values.shape]
    if known(shape[axis] == 1):
        value = values.reshape(replaced(shape, axis, *[1] * mask.ndim)) if values.ndim else values
        return _fill(x, spread, value.to(x.dtype))
    if mask.ndim != x.ndim:
        return decline("the mask selects rows, and each gets its own values")
    if (scaled := _scaled(x, mask, values)) is not None:
        return scaled
    whole = _everywhere(values, mask, x.ndim)
    return whole if whole is NotImplemented else _fill(x, mask, whole.to(x.dtype))


@PATTERN.rewrites("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    small = unexpanded(mask)
    x, _ = broadcast(x, mask)
    shape, x = x.shape, torch.atleast_1d(x)
    sizes = [*[1] * (x.ndim - small.ndim), *small.shape]
    depth = max([0, *(axis for axis, size in enumerate(sizes) if not known(size == 1))]) + 1
    rows = small.reshape(sizes[:depth]).expand(x.shape[:depth])
    wanted = [rows.nonzero().shape[0], *x.shape[depth:]]
    check(source.numel() >= math.prod(wanted), "masked_scatter: the source has fewer elements than the mask")
    used = onnx_op("Slice", flat(source), [0], [math.prod(wanted)], shape=[math.prod(wanted)])
    return aten.index_put(x, [rows], used.reshape(wanted)).reshape(shape)
