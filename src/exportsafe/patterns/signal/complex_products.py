import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import each_rank
from exportsafe.patterns.signal._shared.planes import cast, complex_dtype, join, split
from exportsafe.rules import Pattern, Tier, called_operator, decline, operator_name

PATTERN = Pattern(
    "complex-products",
    title="Matrix products, convolutions, norms and variances of complex tensors",
    cause="Apart from matmul and plain convolutions, they have no complex lowering.",
    cure="A product is expanded into real products; a norm or variance is taken of real quantities.",
)
_MOST_FACTORS = 4  # k complex factors make 2**k real products
_SPREADS = [f"{name} {name}.dim {name}.correction" for name in ("var", "std", "var_mean", "std_mean")]


def _expand(function: Callable[..., Tensor], factors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The parts of a function that is linear in each factor."""
    dtype = complex_dtype(*factors).to_real()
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


@PATTERN.rewrites("matmul mm bmm mv dot inner tensordot linalg_cross", priority=Tier.COMPLEX)
def bilinear(x: Tensor, y: Tensor, *args: Any, **options: Any) -> Tensor:
    return join(*_expand(lambda a, b: called_operator()(a, b, *args, **options), [x, y]))


@PATTERN.rewrites("linear convolution", *each_rank("conv{}d conv{}d.padding"), priority=Tier.COMPLEX)
@PATTERN.rewrites("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", priority=Tier.COMPLEX)
def with_bias(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> Tensor:
    result = join(*_expand(lambda a, b: called_operator()(a, b, None, *args), [x, weight]))
    if bias is None:
        return result
    return result + (bias if operator_name() == "linear" else bias.view(-1, *[1] * (weight.ndim - 2)))


@PATTERN.rewrites("addmm addmv baddbmm addbmm addr", priority=Tier.COMPLEX)
def add_product(base: Tensor, x: Tensor, y: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = torch.outer(x, y) if operator_name() == "addr" else x @ y
    result = (product.sum(0) if operator_name() == "addbmm" else product) * alpha
    return result if beta == 0 else result + base * beta


@PATTERN.rewrites("vdot", priority=Tier.COMPLEX)
def vdot(x: Tensor, y: Tensor) -> Tensor:
    return torch.dot(x.conj(), y)


@PATTERN.rewrites("einsum", priority=Tier.COMPLEX)
def einsum(equation: str, operands: Sequence[Tensor], **options: Any) -> Any:
    if sum(x.is_complex() for x in operands) > _MOST_FACTORS:
        return decline(f"more than {_MOST_FACTORS} operands are complex")
    return join(*_expand(lambda *planes: torch.einsum(equation, *planes), operands))


@PATTERN.rewrites("prod prod.dim_int cumprod", priority=Tier.COMPLEX)
def in_polar_form(z: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Any:
    multiply = called_operator()
    if dtype is not None and not dtype.is_complex:
        return multiply(z.to(dtype), *args, dtype=dtype)
    add: Callable[..., Tensor] = torch.cumsum if operator_name() == "cumprod" else torch.sum
    wide = cast(z, torch.complex128)
    return cast(torch.polar(multiply(wide.abs(), *args), add(wide.angle(), *args)), dtype or z.dtype)


@PATTERN.rewrites("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", priority=Tier.COMPLEX)
def of_magnitudes(z: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Tensor:
    return called_operator()((z if dtype is None else z.to(dtype)).abs(), *args)


@PATTERN.rewrites(*_SPREADS, priority=Tier.COMPLEX)
def of_both_parts(z: Tensor, *args: Any, **options: Any) -> Any:
    _, name, overload = str(called_operator()).split(".")
    var_mean = getattr(torch.ops.aten.var_mean, overload)
    (a, real), (b, imag) = (var_mean(plane, *args, **options) for plane in split(z))
    spread = (a + b).sqrt() if name.startswith("std") else a + b
    return (spread, join(real, imag)) if name.endswith("mean") else spread


@PATTERN.rewrites("logical_and logical_or logical_xor logical_not count_nonzero", priority=Tier.COMPLEX)
@PATTERN.rewrites(
    "any any.dim any.dims all all.dim all.dims count_nonzero.dim_IntList", priority=Tier.COMPLEX
)
def on_truth(*args: Any) -> Tensor:
    return called_operator()(*(x != 0 if isinstance(x, Tensor) else x for x in args))
