"""Quantized tensors as rules take and return them."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns._shared.axes import each_rank
from exportsafe.patterns.quantized._shared.grids import (
    Grid,
    dequantize,
    is_dequantized,
    make_grid,
    quantize,
    snap,
    without_overflow,
)
from exportsafe.rules import ExportError, called_operator
from exportsafe.tracing.core.tensors import as_tensor, cell_of, value_of
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.mode import function_mode
from exportsafe.tracing.functions.quantized import (
    as_floats,
    is_quantized_weight,
    name_of,
    quantization,
    storage_of,
)

T = TypeVar("T")
Function = Callable[..., Any]

LEVEL_DTYPES = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
QUANTIZED_DTYPES = {levels: dtype for dtype, levels in LEVEL_DTYPES.items()}
IN_FLOAT = "dequantize() the tensor before this line, and quantize the result again if needed"


def refuse(cause: str, cure: str, pattern: str = "quantized-tensor") -> NoReturn:
    raise ExportError(cause, cure, pattern, current().location())


def spellings(names: str) -> list[Any]:
    """Every function and overload that stands for the operators, such as "conv{}d aten::dequantize".

    A name without a library is of `quantized`. A rule intercepts these to see the call before the
    dispatcher does, which would fold constants into tensors that no graph can hold.
    """
    found = []
    for qualified in each_rank(names):
        library, _, name = qualified.rpartition("::")
        if (packet := getattr(getattr(torch.ops, library or "quantized"), name, None)) is not None:
            found += [packet, *_overloads(packet)]
        if library == "aten":
            found += [getattr(owner, name) for owner in (torch, Tensor) if hasattr(owner, name)]
    return list(dict.fromkeys(found))


def _overloads(function: Any) -> list[Any]:
    packet = getattr(function, "overloadpacket", function)
    if not isinstance(packet, dispatch.OpOverloadPacket):
        packet = getattr(torch.ops.aten, function.__name__)
    return [getattr(packet, name) for name in packet.overloads()]


def on_floats(rule: Function) -> Function:
    """Gives a rule all arguments by position, and quantized tensors as the floats that they stand for."""
    return functools.partial(_run, rule)


def has_own_rule(function: Any) -> bool:
    rules = current().settings.rules.functions.get(function, ())
    return any(getattr(rule.function, "func", None) is _run for rule in rules)


def _run(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    overloads = _overloads(called_operator())
    for overload in overloads:
        parameters = dispatch.schema(overload).arguments
        rest = {parameter.name: parameter for parameter in parameters[len(args) :]}
        given = {"self" if name == "input" and "self" in rest else name: x for name, x in kwargs.items()}
        required = {name for name, parameter in rest.items() if not parameter.has_default_value()}
        writes_out = any(
            parameter.name.startswith("out") and parameter.alias_info for parameter in parameters
        )
        if len(args) <= len(parameters) and required <= given.keys() <= rest.keys() and not writes_out:
            with as_floats():
                return function(*args, *(given.get(name, p.default_value) for name, p in rest.items()))
    refuse(f"{name_of(overloads[0])}() is not exported with these arguments", "call it without `out`")


def call_torch(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Unlike torch's argument parser, this takes a list of run-time length."""
    return dispatch.call_through_mode(function_mode(), function, args, kwargs)


def level_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype not in LEVEL_DTYPES:
        refuse(f"tensors of {dtype} are exported only inside embeddings", "use torch.quint8 or torch.qint8")
    return LEVEL_DTYPES[dtype]


def on_grid(x: Tensor, grid: Grid) -> Tensor:
    """A quantized tensor, from values that lie on the grid."""
    result = as_tensor(value_of(x))
    quantization().grids[cell_of(result)] = grid
    return result


def requantized(x: Tensor, grid: Grid) -> Tensor:
    """A quantized tensor, from any values."""
    return on_grid(snap(x, grid), grid)


def once_for(holder: Any, make: Callable[[], T], purpose: Hashable = None) -> T:
    """Computes real tensors once for the trace, so that the file stores them once."""
    memo, key = current().memo, ("quantized", id(holder), purpose)
    if key not in memo:
        with dispatch.real_tensors():
            memo[key] = make(), holder
    return memo[key][0]


def named(tensor: Tensor, role: str) -> Tensor:
    """Names a real tensor in the file after the module that is running."""
    trace = current()
    name = f"{trace.stack.modules[-1] if trace.stack.modules else ''}.{role}".lstrip(".")
    if id(tensor) not in trace.frontend.names and name not in trace.frontend.names.values():
        trace.frontend.names[id(tensor)] = name
    return tensor


def stored_levels(weight: Tensor) -> tuple[Tensor, Grid]:
    """The integers and the grid of a real quantized tensor."""

    def take_apart() -> tuple[Tensor, Any, Any, int | None]:
        levels = weight.int_repr().contiguous()
        if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            return levels, weight.q_scale(), weight.q_zero_point(), None
        parameters = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
        return levels, *parameters, weight.q_per_channel_axis()

    dtype = level_dtype(weight.dtype)
    levels, scale, zero_point, axis = once_for(weight, take_apart)
    return named(levels, "weight"), make_grid(scale, zero_point, dtype, axis=axis)


def traced(thing: Any) -> Any:
    """A real quantized tensor as a traced one; anything else as it is."""
    if not is_quantized_weight(thing):
        return thing
    levels, grid = stored_levels(thing)
    return on_grid(dequantize(*without_overflow(levels, grid)), grid)


def grid_of(x: Any) -> Grid:
    """After a branch whose paths quantize a tensor differently, this traces them apart."""
    if is_quantized_weight(x):
        return stored_levels(x)[1]
    cell, grids = storage_of(x), quantization().grids
    if cell is None or grids.keys().isdisjoint(cell.origins):
        cure = "quantize it before this line, and store it dequantized if it is kept between calls"
        refuse("this operator takes a quantized tensor, but the graph has one of floats here", cure)
    if cell in grids:
        return grids[cell]
    first, *others = (grids.get(origin) for origin in cell.origins if len(origin.origins) == 1)
    if first is not None and first.is_plain and all(other and first.same(other) for other in others):
        return first
    for origin in sorted(cell.origins, key=lambda origin: -origin.number):
        if origin.retry is not None:
            origin.retry()
    refuse(
        "the scale or zero point of this tensor depends on the path through a branch or loop",
        "carry it dequantized through the branch or loop, and quantize it where it is used",
    )


def operand(x: Tensor) -> Tensor:
    """Its values, straight from a DequantizeLinear: runtimes fuse only such nodes into integer kernels."""
    x = traced(x)
    grid = grid_of(x)
    return as_tensor(value_of(x)) if is_dequantized(x) else snap(x, grid)


def levels_of(x: Tensor) -> Tensor:
    return stored_levels(x)[0].clone() if is_quantized_weight(x) else quantize(x, grid_of(x))


def result_grid(x: Tensor, scale: Any, zero_point: Any) -> Grid:
    """An operator's result has the dtype of its input."""
    return make_grid(scale, zero_point, grid_of(x).dtype)


def grid_after(function: Function, grid: Grid) -> Grid:
    """Asks torch which grid a pointwise function gives its result."""
    if not grid.is_plain:
        refuse("the result's scale would follow from one that is computed at run time", IN_FLOAT)
    with dispatch.real_tensors():
        dtype = QUANTIZED_DTYPES[grid.dtype]
        result = function(torch.quantize_per_tensor(torch.zeros(1, 1), grid.scale, grid.zero_point, dtype))
        return make_grid(result.q_scale(), result.q_zero_point(), grid.dtype)
