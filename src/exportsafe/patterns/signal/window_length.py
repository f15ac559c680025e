import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared.framing import number
from exportsafe.rules import Pattern, check, decline, is_static, operator_name

PATTERN = Pattern(
    "window-length",
    title="Windows and frequency axes, also of a run-time length",
    cause="Their length is fixed to the example's, most arguments have no lowering, "
    "and hamming_window has the wrong coefficients.",
    cure="They are computed in the graph from the length, in float64.",
)


def _cosines(position: Tensor, *weights: Any) -> Tensor:
    return sum(weight * torch.cos(position * (2 * math.pi * k)) for k, weight in enumerate(weights))  # type: ignore[return-value]


def _hamming(position: Tensor, alpha: Any = 0.54, beta: Any = 0.46) -> Tensor:
    return _cosines(position, alpha, -beta)


def _kaiser(position: Tensor, beta: Any = 12.0) -> Tensor:
    peak = torch.scalar_tensor(beta, dtype=position.dtype, device=position.device)
    return torch.i0(peak * 2 * (position * (1 - position)).sqrt()) / torch.i0(peak)


# Each window as a function of the position between 0 and 1.
_SHAPES: dict[str, Callable[..., Tensor]] = {
    "hann": lambda position: _cosines(position, 0.5, -0.5),
    "hamming": _hamming,
    "blackman": lambda position: _cosines(position, 0.42, -0.5, 0.08),
    "bartlett": lambda position: 1 - (2 * position - 1).abs(),
    "kaiser": _kaiser,
}
_OVERLOADS = [
    *(f"{name}_window {name}_window.periodic" for name in _SHAPES),
    "hamming_window.periodic_alpha hamming_window.periodic_alpha_beta kaiser_window.beta",
]


@PATTERN.rewrites(*_OVERLOADS)
def window(
    window_length: Any,
    periodic: Any = True,
    *args: Any,
    dtype: Any = None,
    device: Any = None,
    **options: Any,
) -> Tensor:
    shape, length = _SHAPES[operator_name().removesuffix("_window")], number(window_length)
    check(length >= 0, "RuntimeError: a window's length cannot be negative")
    span = torch.sym_max(length if periodic else length - 1, 1)
    settings = {key: number(options[key]) for key in ("alpha", "beta") if key in options}
    values = shape(torch.arange(length, device=device).double() / span, *map(number, args), **settings)
    is_single = torch.scalar_tensor(length, dtype=torch.int64, device=device) == 1
    return torch.where(is_single, 1, values).to(dtype or torch.get_default_dtype())


@PATTERN.rewrites("fft_fftfreq fft_rfftfreq")
def frequencies(n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    n, onesided = number(n), operator_name() == "fft_rfftfreq"
    bins = torch.arange(n // 2 + 1 if onesided else n, device=device)
    if not onesided:
        bins = torch.where(2 * bins >= n, bins - n, bins)
    return (bins.double() / (n * number(d))).to(dtype or torch.get_default_dtype())


@PATTERN.intercepts(torch.fft.fftfreq, torch.fft.rfftfreq)
@PATTERN.intercepts(*(getattr(torch, f"{name}_window") for name in _SHAPES))
def with_run_time_numbers(*args: Any, **options: Any) -> Any:
    given = (*args, *options.values())
    if options.get("out") is not None:
        return decline("it writes to `out`")
    if is_static(*given) and not any(isinstance(x, Tensor) for x in given):
        return decline("the numbers are fixed")
    return (window if operator_name().endswith("_window") else frequencies)(*args, **options)
