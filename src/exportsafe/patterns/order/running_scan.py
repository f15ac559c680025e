from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced
from exportsafe.patterns.order._shared.ranking import along, positions, unless_nan
from exportsafe.rules import Integer, Pattern, decline, is_static, onnx_op, operator_name, while_loop

PATTERN = Pattern(
    "running-scan",
    title="cummax, cummin, cumprod and logcumsumexp",
    cause="The first three have no lowering. logcumsumexp is shifted by the largest value of the whole "
    "axis, so the entries before that value underflow to -inf.",
    cure="A scan that doubles its reach at each step, and so takes log2(n) steps.",
)
Combine = Callable[[Tensor, Tensor], Tensor]


def scan(x: Tensor, dim: int, combine: Combine) -> Tensor:
    """The running result of an associative `combine(earlier, later)`."""
    size = x.shape[dim]

    def step(reach: Any, x: Tensor) -> tuple[Any, Tensor]:
        def part(start: Any, end: Any, length: Integer) -> Tensor:
            return onnx_op("Slice", x, [start], [end], [dim], shape=replaced(x.shape, dim, length))

        rest = size - reach
        combined = combine(part(0, rest, rest), part(reach, size, rest))
        return reach * 2, onnx_op("Concat", part(0, reach, reach), combined, shape=x.shape, axis=dim)

    if not is_static(size):
        return while_loop(lambda reach, _: reach < size, step, (1, x))[1]
    reach = 1
    while reach < size:
        reach, x = step(reach, x)
    return x


@PATTERN.rewrites("cummax cummin")
def running_extreme(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    lane, dim = along(x, dim)
    values = scan(lane, dim, torch.maximum if operator_name() == "cummax" else torch.minimum)
    records = (lane == values) | (lane != lane)  # torch reports the latest tie, and the latest NaN
    indices = scan(records * positions(lane, dim), dim, torch.maximum)
    return values.reshape(x.shape), indices.reshape(x.shape)


@PATTERN.rewrites("cumprod")
def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64)
    lane, dim = along(x.to(dtype), dim)
    if not dtype.is_floating_point:
        return scan(lane, dim, torch.mul).reshape(x.shape)
    product = scan(lane.double(), dim, torch.mul)  # torch accumulates in float64 too

    def with_zeros_kept() -> Tensor:
        """A stretch after a zero may overflow on its own, which a product taken in order never sees."""
        stays_zero = ((product == 0).cumsum(dim) > 0) & ((lane - lane).cumsum(dim) == 0)
        return torch.where(stays_zero & product.isnan(), 0.0, product).to(dtype)

    return unless_nan(product, lambda: product.to(dtype), with_zeros_kept).reshape(x.shape)


@PATTERN.rewrites("vander")
def vander(x: Tensor, count: int | None, increasing: bool) -> Tensor:
    size = x.shape[0] if count is None else count
    factors = torch.where(torch.arange(size, device=x.device) == 0, torch.ones_like(x)[:, None], x[:, None])
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = torch.where(a == b, 0.0, (a - b).abs())  # equal infinities have no difference
    return torch.maximum(a, b) + torch.exp(-gap).log1p()


@PATTERN.rewrites("logcumsumexp _logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Any:
    if not x.is_floating_point():
        return decline("it takes floats only")
    lane, dim = along(x, dim)
    return scan(lane.double(), dim, _log_add_exp).to(x.dtype).reshape(x.shape)
