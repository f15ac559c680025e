from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared.planes import cast, common_dtype, complex_rule, join, operator, split
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "complex-products",
    title="Matrix products, convolutions, norms and variances of complex tensors",
    cause="Apart from matmul and plain convolutions, they have no complex lowering.",
    cure="A product is expanded into real products; a norm or variance is taken of real quantities.",
)
_MOST_FACTORS = 4  # k complex factors make 2**k real products


def _expand(function: Callable[..., Tensor], factors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The parts of a function that is linear in each factor."""
    dtype = common_dtype(*factors).to_real()
    choices = [list(enumerate(split(x, dtype) if x.is_complex() else [x.to(dtype)])) for x in factors]
    totals: dict[int, Tensor] = {}
    for choice in itertools.product(*choices):
        negative, part = divmod(sum(power for power, _ in choice) % 4, 2)  # of that power of i
        term = function(*(plane for _, plane in choice))
        if part in totals:
            totals[part] = totals[part] - term if negative else totals[part] + term
        else:
            totals[part] = term
    return totals[0], totals[1]


def _register_product(name: str) -> None:
    @complex_rule(PATTERN, name)
    def bilinear(x: Tensor, y: Tensor, *args: Any, **options: Any) -> Tensor:
        return join(*_expand(lambda a, b: operator(name)(a, b, *args, **options), [x, y]))


for _name in ("matmul", "mm", "bmm", "mv", "dot", "inner", "tensordot", "linalg_cross"):
    _register_product(_name)


def _register_layer(name: str) -> None:
    @complex_rule(PATTERN, name)
    def with_bias(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> Tensor:
        result = join(*_expand(lambda a, b: operator(name)(a, b, None, *args), [x, weight]))
        if bias is None:
            return result
        return result + (bias if name == "linear" else bias.view(-1, *[1] * (weight.ndim - 2)))


for _name in (
    "linear",
    "convolution",
    *(f"conv{rank}d{overload}" for rank in (1, 2, 3) for overload in ("", ".padding")),
    *("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input"),
):
    _register_layer(_name)


def _register_sum_with(name: str, multiply: Callable[[Tensor, Tensor], Tensor]) -> None:
    @complex_rule(PATTERN, name)
    def add_product(base: Tensor, x: Tensor, y: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
        result = multiply(x, y) * alpha
        return result if beta == 0 else result + base * beta


for _name in ("addmm", "addmv", "baddbmm"):
    _register_sum_with(_name, torch.matmul)
_register_sum_with("addbmm", lambda x, y: (x @ y).sum(0))
_register_sum_with("addr", torch.outer)


@complex_rule(PATTERN, "vdot")
def vdot(x: Tensor, y: Tensor) -> Tensor:
    return torch.dot(x.conj(), y)


@complex_rule(PATTERN, "einsum")
def einsum(equation: str, operands: Sequence[Tensor], **options: Any) -> Any:
    if sum(x.is_complex() for x in operands) > _MOST_FACTORS:
        return NotImplemented
    return join(*_expand(lambda *planes: torch.einsum(equation, *planes), operands))


def _register_chain(name: str, add: Callable[..., Tensor]) -> None:
    @complex_rule(PATTERN, name)
    def in_polar_form(z: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Any:
        if dtype is not None and not dtype.is_complex:
            return operator(name)(z.to(dtype), *args, dtype=dtype)
        wide = cast(z, torch.complex128)
        return cast(
            torch.polar(operator(name)(wide.abs(), *args), add(wide.angle(), *args)), dtype or z.dtype
        )


_register_chain("prod", torch.sum)
_register_chain("prod.dim_int", torch.sum)
_register_chain("cumprod", torch.cumsum)


def _register_norm(name: str) -> None:
    @complex_rule(PATTERN, name)
    def of_magnitudes(z: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Tensor:
        return operator(name)((z if dtype is None else z.to(dtype)).abs(), *args)


for _name in ("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim"):
    _register_norm(_name)


def _register_spread(name: str, overload: str) -> None:
    @complex_rule(PATTERN, f"{name}{overload}")
    def of_both_parts(z: Tensor, *args: Any, **options: Any) -> Any:
        var_mean = operator(f"var_mean{overload}")
        (a, real), (b, imag) = (var_mean(plane, *args, **options) for plane in split(z))
        spread = (a + b).sqrt() if name.startswith("std") else a + b
        return (spread, join(real, imag)) if name.endswith("mean") else spread


for _name, _overload in itertools.product(
    ("var", "std", "var_mean", "std_mean"), ("", ".dim", ".correction")
):
    _register_spread(_name, _overload)


def _register_logic(name: str) -> None:
    @complex_rule(PATTERN, name)
    def on_truth(*args: Any) -> Tensor:
        return operator(name)(*(x != 0 if isinstance(x, Tensor) else x for x in args))


for _name in (
    *(f"{name}{overload}" for name in ("any", "all") for overload in ("", ".dim", ".dims")),
    *(f"logical_{name}" for name in ("and", "or", "xor", "not")),
    *("count_nonzero", "count_nonzero.dim_IntList"),
):
    _register_logic(_name)
