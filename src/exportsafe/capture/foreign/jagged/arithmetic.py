"""Pointwise operators, layers, reductions and attention on jagged tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.capture.foreign.jagged.tensor import OPERATORS, Jagged, handles, refuse
from exportsafe.tracing.aten.views import wrap_dim
from exportsafe.tracing.core.program import argument_leaves, map_arguments
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.primitives import check, known

Function = Callable[..., Any]
_ARITHMETIC = (
    "abs absolute acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not "
    "bitwise_or bitwise_xor ceil celu clamp clamp_max clamp_min clip copy copysign cos cosh div divide elu "
    "eq erf erfc erfinv exp exp2 expm1 fill floor floor_divide fmod frac ge gelu gt hardshrink hardsigmoid "
    "hardswish hardtanh hypot isfinite isinf isnan le leaky_relu lerp log log10 log1p log2 log_sigmoid "
    "logaddexp logical_and logical_not logical_or logical_xor logit lt masked_fill maximum minimum mish mul "
    "multiply nan_to_num ne neg negative pow reciprocal relu relu6 remainder round rsqrt rsub selu sigmoid "
    "sign silu sin sinh softplus softshrink softsign sqrt square sub subtract tan tanh tanhshrink threshold "
    "_threshold true_divide trunc where zero dropout"
)
_COPIES = (
    "detach float double half bfloat16 long int bool cpu cuda zeros_like ones_like full_like empty_like "
    "rand_like randn_like requires_grad_"
)


def _beside_packed(dense: Tensor, nested: Jagged) -> Tensor:
    """A dense operand, such that it broadcasts against the packed values."""
    if dense.ndim > nested.ndim:
        refuse("broadcasting a nested tensor against a tensor with more axes")
    if dense.ndim >= nested.ndim - nested.ragged:
        size = dense.shape[nested.ragged - nested.ndim]
        check(size == 1, "a dense operand must have size 1 along the ragged axis of a nested tensor")
    if dense.ndim < nested.ndim:
        return dense
    if known(dense.shape[0] == 1):
        return dense[0]
    each = dense.expand(nested.batch, *dense.shape[1:]).squeeze(nested.ragged)
    return each[nested.owners()].movedim(0, nested.ragged - 1)


@handles(" ".join([*OPERATORS, _COPIES, _ARITHMETIC, *(f"{name}_" for name in _ARITHMETIC.split())]))
def pointwise(function: Function, /, *args: Any, **options: Any) -> Jagged:
    first = next(x for x in argument_leaves((args, options)) if isinstance(x, Jagged))

    def packed(operand: Any) -> Any:
        if not isinstance(operand, Jagged):
            return _beside_packed(operand, first) if isinstance(operand, Tensor) else operand
        if (operand.ndim, operand.ragged) != (first.ndim, first.ragged):
            refuse("broadcasting nested tensors of several ranks or ragged axes")
        if operand.starts is not first.starts:
            check((operand.starts == first.starts).all(), "these nested tensors must have the same offsets")
        return operand.packed

    if options.get("layout") not in (None, torch.jagged) or (function is torch.where and len(args) == 1):
        refuse(f"{function.__name__}() of a nested tensor with these arguments")
    args, options = map_arguments(packed, (args, {k: v for k, v in options.items() if k != "layout"}))
    return first.holding(function(*args, **options))


@handles("to type_as type")
def convert(function: Function, x: Any, *args: Any, **options: Any) -> Any:
    """Another tensor among the arguments gives only its dtype."""
    args = map_arguments(lambda other: other.packed if isinstance(other, Jagged) else other, (x, *args))
    result = function(*args, **options)
    return x.holding(result) if isinstance(x, Jagged) and isinstance(result, Tensor) else result


@handles("embedding")
def embedding(function: Function, x: Any, *args: Any, **options: Any) -> Jagged:
    if not isinstance(x, Jagged):
        refuse("this form of embedding() of a nested tensor", "call torch.nn.functional.embedding")
    return x.holding(function(x.packed, *args, **options))


@handles("linear")
def linear(function: Function, x: Jagged, *args: Any, **options: Any) -> Jagged:
    x.dense_axis(-1, "linear")
    return x.holding(function(x.packed, *args, **options))


@handles("layer_norm rms_norm")
def norm(
    function: Function, x: Jagged, normalized_shape: Sequence[Any], *args: Any, **options: Any
) -> Jagged:
    for dim in range(-len(normalized_shape), 0):
        x.dense_axis(dim, function.__name__)
    return x.holding(function(x.packed, normalized_shape, *args, **options))


@handles("matmul bmm __matmul__")
def matmul(function: Function, a: Any, other: Any) -> Any:
    if isinstance(a, Jagged) and isinstance(other, Jagged):
        if a.ndim == other.ndim and a.ragged == other.ragged < a.ndim - 2:
            return a.holding(a.packed @ other.packed)
        if (a.ragged, other.ragged) == (a.ndim - 1, other.ndim - 2):
            length = a.greatest_length()
            return a.padded(0, length) @ other.padded(0, length)
    elif isinstance(a, Jagged) and a.ragged < a.ndim - 1:
        if other.ndim == 2:
            return a.holding(a.packed @ other)
        if other.ndim == a.ndim:
            return a.unpadded(a.padded(0, a.greatest_length()) @ other)
    refuse("this product of nested tensors", "multiply their .to_padded_tensor(0) instead")


@handles("softmax log_softmax")
def softmax(function: Function, x: Jagged, dim: int, *args: Any, **options: Any) -> Jagged:
    if wrap_dim(dim, x.ndim) != x.ragged:
        return x.holding(function(x.packed, x.dense_axis(dim, "softmax"), *args, **options))
    if x.longest is None:  # torch notes it here, and pads less from then on
        current().journal.touch_attribute(x, "longest")
        x.longest = x.greatest_length()
    return x.unpadded(function(x.padded(-math.inf, x.longest), x.ragged, *args, **options))


def _neutral(name: str, dtype: torch.dtype) -> Any:
    """What torch pads with, which is also the result for an empty sequence."""
    if not name.endswith(("max", "min")):
        return int(name in ("prod", "all"))
    if dtype == torch.bool:
        return name.endswith("min")
    if dtype == torch.int64:  # it has to pass through a double
        return 2**53 - 1 if name.endswith("min") else -(2**53)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.max if name.endswith("min") else limits.min


def _reduce_each_sequence(function: Function, x: Jagged, keepdim: bool, options: dict[str, Any]) -> Any:
    # One place of padding has the effect of any number of them.
    length = torch.sym_min(x.greatest_length() + 1, x.padded_length)
    padded = x.padded(_neutral(function.__name__, x.dtype), length)
    if function.__name__ != "mean":
        return function(padded, x.ragged, keepdim, **options)
    sums = padded.sum(x.ragged, keepdim, **options)
    return sums / x.each_length().view(x.batch, *[1] * (sums.ndim - 1))


@handles("sum mean prod amax amin max min argmax argmin any all")
def reduce(function: Function, x: Any, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    if isinstance(dim, (Tensor, Jagged)):
        return pointwise(function, x, dim)
    is_several = isinstance(dim, (list, tuple))
    if dim is None or (is_several and not dim):
        result = function(x.packed, **options)
        return result.view([1] * x.ndim) if keepdim else result
    axes = sorted(wrap_dim(axis, x.ndim) for axis in (dim if is_several else [dim]))
    if axes == [x.ragged]:
        return _reduce_each_sequence(function, x, keepdim, options)
    if 0 in axes and x.ragged in axes:
        result = function(x.packed, [axis - 1 for axis in axes[1:]], keepdim, **options)
        return result[None] if keepdim else result
    inner = [x.dense_axis(axis, function.__name__) for axis in axes]
    result = function(x.packed, inner if is_several else inner[0], keepdim, **options)
    ragged = x.ragged - (0 if keepdim else sum(axis < x.ragged for axis in axes))
    if isinstance(result, Tensor):
        return x.holding(result, ragged)
    return type(result)([x.holding(part, ragged) for part in result])


@handles("scaled_dot_product_attention")
def attention(
    function: Function,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Jagged:
    is_ragged = all(isinstance(x, Jagged) and x.ragged == x.ndim - 2 for x in (query, key, value))
    if attn_mask is not None or not is_ragged:
        cure = "give query, key and value the shape (batch, heads, ragged, features), and pass no mask"
        refuse("this form of attention on nested tensors", cure)
    rows = torch.sym_max(query.greatest_length(), 1)
    columns = rows if key.starts is query.starts else torch.sym_max(key.greatest_length(), 1)
    mask = key.mask(columns).view(key.batch, *[1] * (key.ndim - 2), columns)
    if is_causal:
        mask = mask & mask.new_ones(rows, columns).tril()
    padded = query.padded(0, rows), key.padded(0, columns), value.padded(0, columns)
    return query.unpadded(function(*padded, mask, dropout_p, **options))
