"""Functions in float64, from the few that have a kernel: Exp, Log, Sqrt, Sin, Cos and Tanh."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, Rule
from exportsafe.graph.values import DType, attribute, rank

_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805
# From here on, x * x + 1 and x * x - 1 round to x * x.
_LARGE = 1e9
# erf is a Taylor polynomial about the nearest knot, and rounds to 1 past the last.
_ERF_KNOTS_PER_UNIT, _ERF_LAST_KNOT, _ERF_DEGREE = 16, 6, 10


def _setting(op: Builder, name: str, default: float) -> float:
    """The number that a float32 attribute was most likely rounded from."""
    stored = np.float32(attribute(op.origin, name, default))
    if not np.isfinite(stored):
        return float(stored)
    guesses = (default, _SELU_ALPHA, _SELU_GAMMA, float(Fraction(float(stored)).limit_denominator(100)))
    return next((guess for guess in guesses if np.float32(guess) == stored), float(str(stored)))


def _log1p(op: Builder, x: ir.Value) -> ir.Value:
    """For x >= 0. The quotient undoes the rounding of 1 + x."""
    rounded = op.Add(x, 1)
    log = op.Log(rounded)
    corrected = op.Mul(log, op.Div(x, op.Sub(rounded, 1)))
    return op.Where(op.Equal(rounded, 1), x, op.Where(op.Greater(x, 1), log, corrected))


def _expm1(op: Builder, x: ir.Value) -> ir.Value:
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))


def _atan(op: Builder, x: ir.Value) -> ir.Value:
    """A float32 seed, plus the angle that is left, which is so small that it equals its tangent."""
    seed = op.Cast(op.Atan(op.Cast(x, to=DType.FLOAT)), to=DType.DOUBLE)
    x, sin, cos = op.Clip(x, -1e300, 1e300), op.Sin(seed), op.Cos(seed)
    return op.Add(seed, op.Div(op.Sub(op.Mul(x, cos), sin), op.Add(cos, op.Mul(x, sin))))


def _cosh(op: Builder, x: ir.Value) -> ir.Value:
    root = op.Exp(op.Mul(op.Abs(x), 0.5))  # exp(x) overflows before cosh(x) does
    return op.Add(op.Mul(root, op.Mul(root, 0.5)), op.Div(0.5, op.Mul(root, root)))


def _log_of_twice_if_large(op: Builder, x: ir.Value, otherwise: ir.Value) -> ir.Value:
    return op.Where(op.Greater(x, _LARGE), op.Add(op.Log(x), math.log(2)), otherwise)


def _asinh(op: Builder, x: ir.Value) -> ir.Value:
    size, square = op.Abs(x), op.Mul(x, x)
    excess = op.Add(size, op.Div(square, op.Add(op.Sqrt(op.Add(square, 1)), 1)))
    return op.Mul(op.Sign(x), _log_of_twice_if_large(op, size, _log1p(op, excess)))


def _acosh(op: Builder, x: ir.Value) -> ir.Value:
    above = op.Sub(x, 1)
    excess = op.Add(above, op.Mul(op.Sqrt(above), op.Sqrt(op.Add(x, 1))))
    return _log_of_twice_if_large(op, x, _log1p(op, excess))


def _atanh(op: Builder, x: ir.Value) -> ir.Value:
    size = op.Abs(x)
    excess = op.Div(op.Mul(size, 2), op.Sub(1, size))
    return op.Mul(op.Mul(op.Sign(x), 0.5), _log1p(op, excess))


@functools.cache
def _erf_coefficients() -> list[np.ndarray]:
    knots = np.arange(_ERF_LAST_KNOT * _ERF_KNOTS_PER_UNIT + 1) / _ERF_KNOTS_PER_UNIT
    slope = np.array([2 / math.sqrt(math.pi) * math.exp(-knot * knot) for knot in knots])
    rows = [np.array([math.erf(knot) for knot in knots])]
    for n in range(_ERF_DEGREE):
        hermite = np.polynomial.hermite.hermval(knots, [0] * n + [1])
        rows.append((-1) ** n * hermite * slope / math.factorial(n + 1))
    return rows


def _erf(op: Builder, x: ir.Value) -> ir.Value:
    size = op.Clip(op.Abs(x), 0, _ERF_LAST_KNOT)
    knot = op.Round(op.Mul(op.Where(op.IsNaN(x), 0, size), _ERF_KNOTS_PER_UNIT))
    offset, index = op.Sub(size, op.Div(knot, _ERF_KNOTS_PER_UNIT)), op.Cast(knot, to=DType.INT64)
    terms = (op.Gather(row, index) for row in reversed(_erf_coefficients()))
    return op.Mul(
        op.Sign(x), functools.reduce(lambda total, term: op.Add(op.Mul(total, offset), term), terms)
    )


def _gelu(op: Builder, x: ir.Value) -> ir.Value:
    if attribute(op.origin, "approximate") == "tanh":
        cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715))
        gate = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = _erf(op, op.Mul(x, math.sqrt(0.5)))
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1))


def _softplus(op: Builder, x: ir.Value) -> ir.Value:
    return op.Add(op.Clip(x, 0, math.inf), _log1p(op, op.Exp(op.Neg(op.Abs(x)))))


def _below_zero(op: Builder, x: ir.Value, values: ir.Value) -> ir.Value:
    return op.Where(op.Less(x, 0), values, x)


def _elu(op: Builder, x: ir.Value, alpha: float, inner: float = 1) -> ir.Value:
    return _below_zero(op, x, op.Mul(_expm1(op, x if inner == 1 else op.Div(x, inner)), alpha))


def _hard_sigmoid(op: Builder, x: ir.Value, alpha: float, beta: float) -> ir.Value:
    return op.Clip(op.Add(op.Mul(x, alpha), beta), 0, 1)


def _instance_normalization(op: Builder, node: Any) -> Replacement:
    x, scale, bias = node.inputs
    flat = op.Reshape(x, op.Concat(op.Shape(x, end=2), op.ReduceProd(op.Shape(x, start=2)), axis=0))
    centred = op.Sub(flat, op.ReduceMean(flat, [2]))
    variance = op.ReduceMean(op.Mul(centred, centred), [2])
    factor = op.Div(op.Unsqueeze(scale, [1]), op.Sqrt(op.Add(variance, _setting(op, "epsilon", 1e-5))))
    return op.Reshape(op.Add(op.Mul(centred, factor), op.Unsqueeze(bias, [1])), op.Shape(x), allowzero=1)


def _global_pool(reduction: str, op: Builder, node: Any) -> Replacement:
    count = rank(node.inputs[0])
    return op.emit(reduction, node.inputs[0], list(range(2, count))) if count else None


def _of_operands(function: Callable[..., ir.Value]) -> Rule:
    return lambda op, node: function(op, *node.inputs)


_FUNCTIONS: dict[str, Any] = {
    "Acos": lambda op, x: op.Mul(_atan(op, op.Sqrt(op.Div(op.Sub(1, x), op.Add(x, 1)))), 2),
    "Acosh": _acosh,
    "Asin": lambda op, x: _atan(op, op.Div(x, op.Sqrt(op.Mul(op.Sub(1, x), op.Add(x, 1))))),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": _atanh,
    "Celu": lambda op, x: _elu(op, x, _setting(op, "alpha", 1), _setting(op, "alpha", 1)),
    "Cosh": _cosh,
    "Elu": lambda op, x: _elu(op, x, _setting(op, "alpha", 1)),
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": lambda op, x: _hard_sigmoid(op, x, _setting(op, "alpha", 0.2), _setting(op, "beta", 0.5)),
    "HardSwish": lambda op, x: op.Div(op.Mul(x, op.Clip(op.Add(x, 3), 0, 6)), 6),
    "LeakyRelu": lambda op, x: _below_zero(op, x, op.Mul(x, _setting(op, "alpha", 0.01))),
    "Mean": lambda op, *values: op.Div(op.Sum(*values), len(values)),
    "Mish": lambda op, x: op.Mul(x, op.Tanh(_softplus(op, x))),
    "PRelu": lambda op, x, slope: _below_zero(op, x, op.Mul(x, slope)),
    "Selu": lambda op, x: op.Mul(
        _elu(op, x, _setting(op, "alpha", _SELU_ALPHA)), _setting(op, "gamma", _SELU_GAMMA)
    ),
    "Sinh": lambda op, x: op.Mul(op.Tanh(x), _cosh(op, x)),
    "Softplus": _softplus,
    "Softsign": lambda op, x: op.Div(x, op.Add(op.Abs(x), 1)),
    "Tan": lambda op, x: op.Div(op.Sin(x), op.Cos(x)),
    "ThresholdedRelu": lambda op, x: op.Where(op.Greater(x, _setting(op, "alpha", 1)), x, 0),
}

EXPANSIONS: dict[str, Rule] = {
    **{name: _of_operands(function) for name, function in _FUNCTIONS.items()},
    "GlobalAveragePool": functools.partial(_global_pool, "ReduceMean"),
    "GlobalMaxPool": functools.partial(_global_pool, "ReduceMax"),
    "NonZero": lambda op, node: op.again(op.cast(node.inputs[0], DType.BOOL)),
    "InstanceNormalization": _instance_normalization,
}
