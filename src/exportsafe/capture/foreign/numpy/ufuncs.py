"""NumPy's elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.foreign.numpy.operands import cast, common_dtype, dtype_of, operands, refuse, working

Tensor = torch.Tensor


def _unless_zero(divide: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """NumPy gives 0 for an integer division by zero."""

    def compute(a: Tensor, b: Tensor) -> Tensor:
        return divide(a, b) if a.is_floating_point() else divide(a, b.masked_fill(b == 0, 1)) * (b != 0)

    return compute


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign()) if x.is_floating_point() else x.sgn()


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.is_floating_point() else x.clone()


def _cube_root(x: Tensor) -> Tensor:
    return x.sign() * x.abs().double().pow(1 / 3)


_SAME_NAME = """add subtract multiply divide true_divide negative absolute maximum minimum fmax fmin sqrt
square exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2
sinh cosh tanh arcsinh arccosh arctanh hypot copysign deg2rad rad2deg gcd lcm float_power bitwise_and
bitwise_or bitwise_xor matmul logical_and logical_or logical_xor logical_not isnan isinf isfinite signbit
greater greater_equal less less_equal not_equal"""
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: _rounding(getattr(torch, name)) for name in ("floor", "ceil", "trunc")},
    "rint": torch.round,
    "equal": torch.eq,
    "power": torch.pow,
    "positive": torch.clone,
    "fabs": torch.abs,
    "sign": _sign,
    "cbrt": _cube_root,
    "reciprocal": torch.reciprocal,
    "conjugate": lambda x: x.conj_physical().clone(),
    "radians": torch.deg2rad,
    "degrees": torch.rad2deg,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "floor_divide": _unless_zero(torch.floor_divide),
    "remainder": _unless_zero(torch.remainder),
    "fmod": _unless_zero(torch.fmod),
    "heaviside": lambda x, at_zero: torch.where(x == 0, at_zero, _sign(x).clamp(min=0)),
    # SciPy's special functions are ufuncs too.
    **{name: getattr(torch.special, name) for name in ("erf", "erfc", "erfinv", "expit", "logit", "gammaln")},
}


def apply(ufunc: Any, *inputs: Any, **options: Any) -> Tensor:
    name, arguments = ufunc.__name__, operands(*inputs)
    if name not in _FUNCTIONS or options.keys() - {"dtype"}:
        refuse(f"NumPy's {name}" + (f" with {', '.join(options)}" if name in _FUNCTIONS else ""))
    if name == "matmul":
        result = inner = common_dtype(*arguments)
    else:
        result = inner = dtype_of(ufunc, *arguments, **options)
    if result == torch.bool or (name == "absolute" and common_dtype(*arguments).is_complex):
        inner = common_dtype(*arguments)
        if not (inner.is_floating_point or inner.is_complex or inner == torch.bool):
            inner = torch.int64  # integers compare exactly, also with a number outside their range
    if name == "power" and inner.is_floating_point and type(arguments[1]) in (int, float):
        return cast(arguments[0], inner) ** arguments[1]
    return _FUNCTIONS[name](*(cast(x, working(inner)) for x in arguments)).to(result)
