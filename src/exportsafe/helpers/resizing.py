"""`F.interpolate` by scales or sizes that are inputs of the graph."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportsafe import tracing
from exportsafe.compat.compilers import has_static_value, is_compiling, is_exporting, new_size
from exportsafe.helpers import operator
from exportsafe.helpers.arguments import INTEGERS, is_integer, plain_integer, refuse_torchscript, wrong_type
from exportsafe.tracing.core.active import active_trace

Amounts = torch.Tensor | float | Sequence[torch.Tensor | float]
_ANY_RANK = ("nearest", "nearest-exact", "area")
_SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_ANTIALIASED = ("bilinear", "bicubic", "lanczos")


def resize(
    x: torch.Tensor,
    *,
    scales: Amounts | None = None,
    sizes: Amounts | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    """`F.interpolate(x, scale_factor=scales)` or `F.interpolate(x, size=sizes)`, where they may be tensors.

    Give one number for each spatial dimension, or a single one for them all, or, as ONNX does, one for
    every dimension of `x`; the first two must then leave the batch and the channels as they are.

    >>> resize(torch.tensor([[[1.0, 2.0]]]), scales=torch.tensor([2.0]))
    tensor([[[1., 1., 2., 2.]]])
    """
    if not isinstance(x, torch.Tensor):
        raise wrong_type("resize", "x", "a tensor", x)
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"resize(): x must have a batch, channels and 1 to 3 more dimensions, not {x.ndim}")
    if (scales is None) == (sizes is None):
        raise ValueError("resize(): give either scales or sizes")
    _check_mode(x.ndim - 2, mode, align_corners, antialias)
    name = "scales" if sizes is None else "sizes"
    amounts = _read_amounts(name, scales if sizes is None else sizes, x.ndim)
    if is_compiling() and (is_exporting() or _holds_tensor(amounts)):
        return operator.call("resize", (x, name, amounts, mode, align_corners, antialias))[0]
    return _resize(x, name, amounts, mode, align_corners, antialias)


def _check_mode(spatial: int, mode: Any, align_corners: Any, antialias: Any) -> None:
    if not isinstance(mode, str) or (mode not in _ANY_RANK and _SPATIAL_RANKS.get(mode) != spatial):
        modes = [*_ANY_RANK, *(name for name, rank in _SPATIAL_RANKS.items() if rank == spatial)]
        raise ValueError(f"resize(): for {spatial} spatial dimensions, mode is one of {modes}, not {mode!r}")
    if align_corners is not None and not isinstance(align_corners, bool):
        raise wrong_type("resize", "align_corners", "a bool or None", align_corners)
    if not isinstance(antialias, bool):
        raise wrong_type("resize", "antialias", "a bool", antialias)
    if align_corners is not None and mode in _ANY_RANK:
        raise ValueError(f"resize(): align_corners must be None with mode {mode!r}")
    if antialias and mode not in _ANTIALIASED:
        raise ValueError(f"resize(): antialias needs one of the modes {_ANTIALIASED}, not {mode!r}")


def _read_amounts(name: str, given: Any, rank: int) -> Any:
    """A vector, or a list of numbers and tensors of one element."""
    if isinstance(given, torch.Tensor) and given.ndim == 1:
        _check_dtype(name, given)
        amounts, count = given, int(given.shape[0])
    else:
        items = given if isinstance(given, (list, tuple)) else [given]
        amounts, count = [_read_amount(name, item) for item in items], len(items)  # type: ignore[assignment]
    if count != 1 and count != rank - 2 and count != rank:
        raise ValueError(
            f"resize(): {name} has {count} entries, but x has {rank} dimensions, {rank - 2} of them spatial"
        )
    return amounts


def _read_amount(name: str, amount: Any) -> Any:
    if isinstance(amount, torch.Tensor) and amount.ndim <= 1 and amount.numel() == 1:
        _check_dtype(name, amount)
        return amount
    if is_integer(amount):
        return plain_integer(amount)
    if name == "scales" and isinstance(amount, (float, torch.SymFloat)):
        return amount
    if name == "scales" and isinstance(amount, numbers.Real) and not isinstance(amount, bool):
        return float(amount)
    raise wrong_type("resize", name, f"a vector, or {'numbers' if name == 'scales' else 'ints'}", amount)


def _check_dtype(name: str, amounts: torch.Tensor) -> None:
    if amounts.dtype not in INTEGERS and not (name == "scales" and amounts.is_floating_point()):
        raise wrong_type("resize", name, "real numbers" if name == "scales" else "integers", amounts)


def _holds_tensor(amounts: Any) -> bool:
    return isinstance(amounts, torch.Tensor) or any(isinstance(n, torch.Tensor) for n in amounts)


def _spatial(amounts: list[Any], rank: int) -> list[Any]:
    return amounts * (rank - 2) if len(amounts) == 1 else amounts[2 - rank :]


def _require(condition: Any, message: str) -> None:
    if not is_compiling() and active_trace() is not None:
        tracing.check(condition, message)
    elif not condition:
        raise ValueError(message)


def _resize(
    x: torch.Tensor, name: str, amounts: Any, mode: str, align_corners: bool | None, antialias: bool
) -> torch.Tensor:
    if not is_compiling():
        refuse_torchscript("resize")
    if isinstance(amounts, torch.Tensor):
        amounts = amounts.tolist()
    else:
        amounts = [n.item() if isinstance(n, torch.Tensor) else n for n in amounts]
    if len(amounts) == x.ndim:
        for amount, unchanged in zip(amounts, (1, 1) if name == "scales" else x.shape[:2], strict=False):
            _require(amount == unchanged, f"resize(): {name} must leave the batch and channels as they are")
    amounts = _spatial(amounts, x.ndim)
    for amount in amounts:
        _require(amount > 0, f"resize(): {name} must be positive")
    if name == "sizes":
        return F.interpolate(x, amounts, None, mode, align_corners, antialias=antialias)
    scales = [torch.sym_float(amount) for amount in amounts]
    return F.interpolate(x, None, scales, mode, align_corners, antialias=antialias)


def _fake_resize(x: torch.Tensor, name: str, amounts: Any, *options: Any) -> torch.Tensor:
    def result_size(size: Any, amount: Any) -> Any:
        if isinstance(amount, (torch.Tensor, torch.SymFloat)):
            return new_size()
        if has_static_value(amount) and not amount > 0:
            raise ValueError(f"resize(): {name} must be positive")
        if name == "sizes":
            return amount
        if isinstance(amount, torch.SymInt) or amount == int(amount):
            return size * (amount if isinstance(amount, torch.SymInt) else int(amount))
        return math.floor(int(size) * amount) if has_static_value(size) else new_size()

    amounts = _spatial([amounts] if isinstance(amounts, torch.Tensor) else amounts, x.ndim)
    return x.new_empty([*x.shape[:2], *map(result_size, x.shape[2:], amounts)])


operator.register("resize", _resize, _fake_resize)
