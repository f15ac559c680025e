from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.rules import Pattern, check, cond, decline, is_static, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "matrix-norm",
    title="Matrix norms and condition numbers",
    cause="The spectral and nuclear norms need singular values, which ONNX lacks. torch decomposes the "
    "others only at fixed sizes.",
    cure="They are written with sums, singular values and inverses that follow the run-time sizes.",
)
_ORDERS = ("fro", "nuc", 1, -1, 2, -2, torch.inf, -torch.inf)


def _norm(a: Tensor, order: Any) -> Tensor:
    check(order in _ORDERS, f"linalg.matrix_norm: order {order} is not supported")
    if order == "fro":
        return torch.linalg.vector_norm(a, 2, (-2, -1))
    if order == "nuc":
        return torch.linalg.svdvals(a).sum(-1)
    sizes = torch.linalg.svdvals(a) if abs(order) == 2 else a.abs().sum(-2 if abs(order) == 1 else -1)
    return (
        sizes.amin(-1)
        if order < 0
        else torch.cat([sizes, sizes.new_zeros(*sizes.shape[:-1], 1)], -1).amax(-1)
    )


@PATTERN.rewrites("linalg_matrix_norm linalg_matrix_norm.str_ord")
def matrix_norm(a: Tensor, order: Any, dim: Any, keepdim: bool, *, dtype: torch.dtype | None = None) -> Any:
    if order == "fro" or (order not in ("nuc", 2, -2) and is_static(*a.shape)):
        return decline("torch.onnx is right for this order at these sizes")
    axes = [wrap_dim(axis, a.ndim) for axis in dim]
    norm = _norm(a.to(dtype or a.dtype).movedim(axes, [-2, -1]), order)
    return norm.reshape([1 if axis in axes else n for axis, n in enumerate(a.shape)]) if keepdim else norm


@PATTERN.rewrites("linalg_norm linalg_norm.ord_str")
def norm(a: Tensor, order: Any, dim: Any, keepdim: bool, **options: Any) -> Any:
    if order is None or (a.ndim if dim is None else len(dim)) != 2:
        return decline("it is no matrix norm of a given order")
    return matrix_norm(a, order, (0, 1) if dim is None else dim, keepdim, **options)


@PATTERN.rewrites("linalg_cond linalg_cond.p_str")
def condition_number(a: Tensor, order: Any) -> Tensor:
    def ratio() -> Tensor:
        if order in (None, 2, -2, "nuc"):
            values = torch.linalg.svdvals(a)
            if order == "nuc":
                return values.sum(-1) * values.reciprocal().sum(-1)
            return values[..., -1] / values[..., 0] if order == -2 else values[..., 0] / values[..., -1]
        inverse, info = torch.linalg.inv_ex(a)
        product = _norm(a, order) * _norm(inverse, order)
        return torch.where((info > 0) | product.isnan(), torch.inf, product)

    if order not in (None, 2, -2):
        stacks.stacked(a, square=True)
    return cond(torch.sym_min(*a.shape[-2:]) > 0, ratio, lambda: a.new_zeros(a.shape[:-2]))
