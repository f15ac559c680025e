"""NumPy's reductions, under their names and with their signatures."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from exportsafe.capture.foreign.numpy.operands import (
    along,
    as_tuple,
    common_dtype,
    dtype_of,
    inexact,
    is_weak,
    lift,
    operands,
    promoted,
    refuse,
    working,
)

Tensor = torch.Tensor
Function = Callable[..., Any]


def _reduce(reduce: Function, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """`reduce(x, dim)` works along one axis."""
    axes = sorted(range(x.ndim) if axis is None else (n % max(x.ndim, 1) for n in as_tuple(axis)))
    kept = [n for n in range(x.ndim) if n not in axes]
    if len(axes) == 1:
        result = reduce(x, axes[0])
    else:
        shape = [*(x.shape[n] for n in kept), math.prod(x.shape[n] for n in axes)]
        result = reduce(x.permute([*kept, *axes]).reshape(shape), -1)
    for n in axes if keepdims else ():
        result = result.unsqueeze(n)
    return result


def _total(name: str, reduce: Function) -> Function:
    def compute(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        x = lift(a)
        result = dtype_of(getattr(np, name), x, dtype=dtype)
        return _reduce(reduce, x.to(working(result)), axis, keepdims).to(result)

    return compute


def _picking(reduce: Function, convert: Function = lift) -> Function:
    return lambda a, axis=None, *, keepdims=False: _reduce(reduce, convert(a), axis, keepdims)


def _ordered(a: Any) -> Tensor:
    x = lift(a)
    return x.to(torch.uint8 if x.dtype == torch.bool else working(x.dtype))


def _spread(reduce: Function) -> Function:
    def compute(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        return _reduce(functools.partial(reduce, correction=ddof), inexact(a), axis, keepdims)

    return compute


def _running(name: str) -> Function:
    def compute(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
        x, axis = along(a, axis)
        result = dtype_of(getattr(np, name), x, dtype=dtype)
        return getattr(torch, name)(x.to(working(result)), axis).to(result)

    return compute


def _quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    x, levels = inexact(a), lift(q)
    if method not in ("linear", "midpoint") or levels.ndim > 1:
        refuse(f"NumPy's quantile by the method {method!r}")
    x = x if is_weak(q) else x.to(common_dtype(x, levels))

    def at(level: Tensor) -> Tensor:
        reduce = lambda x, dim: x.double().quantile(level.double(), dim, interpolation=method)  # noqa: E731
        return _reduce(reduce, x, axis, keepdims).to(x.dtype)

    return torch.stack([at(level) for level in levels]) if levels.ndim else at(levels)


def _percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    result = _quantile(a, lift(q).double() / 100, axis, method=method, keepdims=keepdims)
    return result.to(dtype_of(np.percentile, lift(a), *operands(q)))


def _average(a: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return FUNCTIONS["mean"](a, axis)
    x, w = map(inexact, promoted(lift(a), lift(weights)))
    w = w if w.ndim == x.ndim else w[(..., *[None] * (x.ndim - 1 - axis % x.ndim))]
    return _reduce(torch.sum, x * w, axis, False) / _reduce(torch.sum, w, axis, False)


FUNCTIONS: dict[str, Function] = {
    **{name: _total(name, getattr(torch, name)) for name in ("sum", "prod", "mean", "nansum", "nanmean")},
    **dict.fromkeys(("max", "amax"), _picking(torch.amax)),
    **dict.fromkeys(("min", "amin"), _picking(torch.amin)),
    **{name: _picking(getattr(torch, name), _ordered) for name in ("argmax", "argmin")},
    **{name: _picking(getattr(torch, name), lambda a: lift(a).bool()) for name in ("any", "all")},
    "ptp": _picking(lambda x, dim: x.amax(dim) - x.amin(dim)),
    "count_nonzero": _picking(torch.sum, lambda a: lift(a).bool()),
    **{name: _spread(getattr(torch, name)) for name in ("std", "var")},
    **{name: _running(name) for name in ("cumsum", "cumprod")},
    "median": lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
    "quantile": _quantile,
    "percentile": _percentile,
    "average": _average,
}
