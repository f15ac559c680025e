"""torch's ordinary functions on quantized tensors."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.quantized._shared.grids import Grid, snap
from exportsafe.patterns.quantized._shared.operands import (
    IN_FLOAT,
    QUANTIZED_DTYPES,
    call_torch,
    grid_after,
    grid_of,
    has_own_rule,
    on_grid,
    refuse,
    requantized,
    traced,
)
from exportsafe.rules import argument_leaves, decline, map_arguments
from exportsafe.tracing.aten import mutation
from exportsafe.tracing.core.cells import View
from exportsafe.tracing.core.tensors import ref_of, value_of
from exportsafe.tracing.functions import quantized

ANY_FUNCTION = quantized.call  # the tracer hands it each call that has a quantized argument
# Functions that round their results to the grid of their first quantized argument.
_KEEP_THE_GRID = frozenset(
    """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d mean std
    max_pool1d max_pool2d max_pool3d
    interpolate upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d
    upsample_nearest_exact1d upsample_nearest_exact2d upsample_nearest_exact3d grid_sample grid_sampler
    relu relu6 hardtanh clamp clip clamp_min clamp_max leaky_relu gelu threshold
    max min sort topk cat concat concatenate stack hstack vstack dstack
    pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    getitem index index_select gather flip repeat tile repeat_interleave roll
    reshape reshape_as flatten ravel channel_shuffle pixel_shuffle pixel_unshuffle
    setitem index_put copy fill masked_fill
    """.split()  # noqa: SIM905
)
_COPIES = frozenset(["clone", "contiguous", "deepcopy", "to", "cpu", "detach", "data"])
# Their results get a grid that spans their range.
_BOUNDED: dict[str, Any] = {"sigmoid": torch.sigmoid, "tanh": torch.tanh, "hardsigmoid": F.hardsigmoid}
_QUESTIONS: dict[str, Callable[[Grid], Any]] = {
    "dtype": lambda grid: QUANTIZED_DTYPES[grid.dtype],
    "is_quantized": lambda grid: True,
    "is_floating_point": lambda grid: False,
    "element_size": lambda grid: grid.dtype.itemsize,
    "itemsize": lambda grid: grid.dtype.itemsize,
    "qscheme": lambda grid: torch.per_tensor_affine if grid.axis is None else torch.per_channel_affine,
    "q_scale": lambda grid: as_number(grid.scale),
    "q_zero_point": lambda grid: as_number(grid.zero_point),
    "q_per_channel_axis": lambda grid: grid.axis,
    "q_per_channel_scales": lambda grid: grid.scale.double(),
    "q_per_channel_zero_points": lambda grid: grid.zero_point.long(),
}


def ordinary_function(function: Any, args: Any, kwargs: Any) -> Any:
    """Computes in float32, and rounds what was returned or written as torch's quantized kernel does."""
    if has_own_rule(function):
        return decline("the function has a rule of its own")
    name = quantized.name_of(function)
    with quantized.as_floats():
        if name in _QUESTIONS:
            (x,) = argument_leaves((args, kwargs))
            if not quantized.is_quantized_weight(x):
                return _QUESTIONS[name](grid_of(x))
            with dispatch.real_tensors():
                return function(x)
        args, kwargs = map_arguments(traced, (tuple(args), kwargs))
        sources = [x for x in argument_leaves((args, kwargs)) if quantized.is_quantized(x)]
        if isinstance(function, (dispatch.OpOverload, dispatch.OpOverloadPacket)):
            _refuse_packed_weights(function, args)
        before = [(x, value_of(x).id) for x in sources if isinstance(x, Tensor)]
        result = call_torch(function, *args, **kwargs)
        for x, old in before:
            if value_of(x).id != old and not name.endswith(("squeeze", "transpose")):
                _round_written(name, x, sources)
        return _map_results(lambda y: _round_result(name, y, sources), result)


def _refuse_packed_weights(function: Any, args: Any) -> None:
    if any(isinstance(x, torch.ScriptObject) for x in args):
        cure = "keep this layer in float: set its qconfig to None, between a DeQuantStub and a QuantStub"
        refuse(f"the quantized operator {function} is not exported", cure)


def _map_results(function: Callable[[Any], Any], result: Any) -> Any:
    """Keeps the type of a tuple with names, as `topk` returns."""
    if not isinstance(result, (list, tuple)) or isinstance(result, torch.Size):
        return function(result)
    return type(result)([function(item) for item in result])


def _round_written(name: str, x: Tensor, sources: list[Any]) -> None:
    grid = grid_of(x)
    if name in _BOUNDED and not isinstance(ref_of(x), View):
        mutation.rebind(x, requantized(x, grid_after(_BOUNDED[name], grid)))
        return
    if name not in _KEEP_THE_GRID or grid.axis is not None:
        refuse(f"{name}() is not exported as an in-place write to a quantized tensor", IN_FLOAT)
    if not all(grid.same(grid_of(source)) for source in sources):
        refuse("this writes one quantized tensor into another of a different scale or zero point", IN_FLOAT)
    x.copy_(snap(x, grid))


def _round_result(name: str, result: Any, sources: list[Any]) -> Any:
    if not isinstance(result, Tensor) or not result.is_floating_point():
        return result  # a size, a number, an index or a comparison
    is_view = quantized.is_quantized(result)
    if any(result is source for source in sources):
        return result
    grid = grid_of(sources[0])
    if name in _COPIES:
        return result if is_view else on_grid(result, grid)
    if grid.axis is not None:
        refuse(f"{name}() is not exported for a tensor that is quantized per channel", IN_FLOAT)
    if is_view:
        return result
    if name in _BOUNDED:
        return requantized(result, grid_after(_BOUNDED[name], grid))
    if name not in _KEEP_THE_GRID:
        refuse(f"{name}() is not exported for a quantized tensor", IN_FLOAT)
    return requantized(result, grid)
