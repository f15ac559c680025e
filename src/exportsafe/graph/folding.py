"""Computes operators on small constants, where NumPy gives the very bits that a runtime would.

Transcendental functions and floating-point sums are left to the runtime, which folds them at load.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.values import HALVES, SMALL_SIZE, DType, attribute, constant

# A result may outgrow its operands only up to this many elements.
_GROWTH_LIMIT = 256
_PLAIN_TYPES = frozenset(
    {DType.BOOL, DType.FLOAT, DType.DOUBLE, *HALVES, DType.INT8, DType.INT16, DType.INT32, DType.INT64}
    | {DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64}
)


class _DeclinedError(Exception):
    """The result is large, or is not the same on every runtime."""


def product(sizes: Iterable[Any]) -> int:
    return math.prod(int(size) for size in sizes)


def evaluate(node: ir.Node, opset: int) -> ir.TensorProtocol | None:
    """The node's only output, or None. A fault is left for run time: its branch may never run."""
    if node.op_type == "Constant":
        return _constant_tensor(node)
    function = _EVALUATORS.get(node.op_type)
    if function is None or opset < 13 or len(node.outputs) != 1:
        return None
    if any(value is not None and value.const_value is None for value in node.inputs):
        return None
    arrays = [constant(value) for value in node.inputs]
    for value, array in zip(node.inputs, arrays, strict=True):
        if value is not None and (array is None or value.dtype not in _PLAIN_TYPES):
            return None
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(node, *arrays))
    except (_DeclinedError, ValueError, IndexError, TypeError, OverflowError):
        return None
    if result.size > max(_GROWTH_LIMIT, sum(array.size for array in arrays if array is not None)):
        return None
    return ir.Tensor(np.array(result, order="C"))


def _constant_tensor(node: ir.Node) -> ir.TensorProtocol | None:
    name, found = next(iter(node.attributes.items()))
    if name == "value":
        return found.value
    if name.startswith(("value_int", "value_float")):
        return ir.Tensor(np.array(found.value, np.int64 if "int" in name else np.float32))
    return None


def _require(condition: Any) -> None:
    if not condition:
        raise _DeclinedError


def _is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu"


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(node: ir.Node, *arrays: np.ndarray) -> Any:
        _require(len({array.dtype for array in arrays}) == 1)
        _require(product(np.broadcast_shapes(*(array.shape for array in arrays))) <= SMALL_SIZE)
        return function(*arrays)

    return run


def _floating(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(node: ir.Node, array: np.ndarray) -> Any:
        _require(array.dtype.kind not in "iub")
        return function(array)

    return run


def _extreme(function: np.ufunc) -> Callable[..., Any]:
    def pick(*arrays: np.ndarray) -> Any:
        _require(_is_integer(arrays[0]))  # runtimes differ on NaN and on the sign of zero
        return functools.reduce(function, arrays)

    return _elementwise(pick)


def _divide(a: np.ndarray, b: np.ndarray) -> Any:
    if not _is_integer(a):
        _require(a.dtype != bool)
        return a / b
    _require(b.all())
    return (a - np.fmod(a, b)) // b


def _mod(node: ir.Node, a: np.ndarray, b: np.ndarray) -> Any:
    _require(_is_integer(a) and b.all())
    return _elementwise(np.fmod if attribute(node, "fmod", 0) else np.mod)(node, a, b)


def _cast(array: np.ndarray, to: ir.DataType) -> np.ndarray:
    _require(to in _PLAIN_TYPES)
    if to.is_integer() and array.dtype.kind not in "iub":
        limits, array = np.iinfo(to.numpy()), array.astype(np.float64)
        _require(((array > limits.min - 1) & (array < limits.max + 1)).all())
    if to in HALVES:
        array = array.astype(np.float32)  # as torch does: it rounds twice
    return array.astype(to.numpy())


def _reshape(node: ir.Node, array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    copy_zeros = not attribute(node, "allowzero", 0)
    _require(shape.ndim == 1 and (shape >= -1).all())
    return array.reshape([array.shape[i] if copy_zeros and not n else n for i, n in enumerate(shape)])


def _slice(
    node: ir.Node, array: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Any:
    index = [slice(None)] * array.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = i if axes is None else int(axes[i]), 1 if steps is None else int(steps[i])
        # Going backwards, ONNX clamps a start before the beginning, and runtimes differ on a huge end.
        _require(step > 0 or (start >= -array.shape[axis] and end < 2**31 - 1))
        index[axis] = slice(start, end, step)
    return array[tuple(index)]


def _expand(node: ir.Node, array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(shape.tolist())))


def _constant_of_shape(node: ir.Node, shape: np.ndarray) -> np.ndarray:
    fill = attribute(node, "value")
    return np.broadcast_to(np.float32(0) if fill is None else fill.numpy().reshape(()), shape.tolist())


def _range(node: ir.Node, start: np.ndarray, limit: np.ndarray, step: np.ndarray) -> np.ndarray:
    _require(_is_integer(start))
    numbers = range(start.item(), limit.item(), step.item())
    _require(len(numbers) <= _GROWTH_LIMIT)
    return np.array(numbers, start.dtype)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(node: ir.Node, array: np.ndarray, axes: np.ndarray | None = None) -> Any:
        _require(_is_integer(array) and not attribute(node, "noop_with_empty_axes", 0))
        over = tuple(attribute(node, "axes", ()) if axes is None else axes.reshape(-1).tolist())
        keep = bool(attribute(node, "keepdims", 1))
        return function(array, over or None, keepdims=keep).astype(array.dtype)

    return run


def _gather(node: ir.Node, array: np.ndarray, indices: np.ndarray) -> Any:
    axis = attribute(node, "axis", 0)
    _require(array.ndim and indices.size * array.size <= SMALL_SIZE * array.shape[axis])
    return np.take(array, indices, axis)


def _concat(node: ir.Node, *arrays: np.ndarray) -> np.ndarray:
    _require(len({array.dtype for array in arrays}) == 1)
    return np.concatenate(arrays, attribute(node, "axis"))


def _where(node: ir.Node, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require(
        a.dtype == b.dtype and product(np.broadcast_shapes(condition.shape, a.shape, b.shape)) <= SMALL_SIZE
    )
    return np.where(condition, a, b)


_EVALUATORS: dict[str, Callable[..., Any]] = {
    "Abs": _elementwise(np.abs),
    "Add": _elementwise(np.add),
    "And": _elementwise(np.logical_and),
    "Cast": lambda node, x: _cast(x, DType(attribute(node, "to"))),
    "CastLike": lambda node, x, like: _cast(x, DType.from_numpy(like.dtype)),
    "Ceil": _floating(np.ceil),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Div": _elementwise(_divide),
    "Equal": _elementwise(np.equal),
    "Expand": _expand,
    "Floor": _floating(np.floor),
    "Gather": _gather,
    "Greater": _elementwise(np.greater),
    "GreaterOrEqual": _elementwise(np.greater_equal),
    "Identity": lambda node, x: x,
    "Less": _elementwise(np.less),
    "LessOrEqual": _elementwise(np.less_equal),
    "Max": _extreme(np.maximum),
    "Min": _extreme(np.minimum),
    "Mod": _mod,
    "Mul": _elementwise(np.multiply),
    "Neg": _elementwise(np.negative),
    "Not": _elementwise(np.logical_not),
    "Or": _elementwise(np.logical_or),
    "Range": _range,
    "Reciprocal": _floating(np.reciprocal),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Slice": _slice,
    "Sqrt": _floating(np.sqrt),
    "Squeeze": lambda node, x, axes=None: np.squeeze(x, None if axes is None else tuple(axes.reshape(-1))),
    "Sub": _elementwise(np.subtract),
    "Transpose": lambda node, x: np.transpose(x, attribute(node, "perm")),
    "Unsqueeze": lambda node, x, axes: np.expand_dims(x, tuple(axes.reshape(-1).tolist())),
    "Where": _where,
    "Xor": _elementwise(np.logical_xor),
}
