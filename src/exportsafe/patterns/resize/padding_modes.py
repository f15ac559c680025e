from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from exportsafe.patterns._shared.axes import each_rank
from exportsafe.patterns.resize._shared.axes import number
from exportsafe.patterns.resize._shared.windows import numbers, require
from exportsafe.rules import Pattern, decline, is_static, known, onnx_op, operator_name, opset

PATTERN = Pattern(
    "padding-modes",
    title="Padding that is circular, partly negative, or filled with a run-time value",
    cause="ONNX's Pad crops before it reflects or replicates, and torch after. Its circular mode needs opset "
    "19 and fails on an empty batch. A fill value is fixed at the example's.",
    cure="Cropping and padding are separate steps in torch's order, and the fill value is an input of Pad.",
)


def _pad_node(x: Tensor, pad: Sequence[Any], mode: str, value: Any = None) -> Tensor:
    if all(known(amount == 0) for amount in pad):
        return x.clone()
    amounts = [*pad, *[0] * (2 * x.ndim - len(pad))]
    before, after = amounts[-2::-2], amounts[::-2]
    shape = [length + a + b for length, a, b in zip(x.shape, before, after, strict=True)]
    return onnx_op("Pad", x, before + after, value, mode=mode, shape=shape)


def _only_adds(pad: Sequence[Any]) -> bool:
    return all(known(amount >= 0) for amount in pad)


def _cropped(x: Tensor, pad: Sequence[Any]) -> Tensor:
    return _pad_node(x, [0 if known(amount >= 0) else torch.sym_min(amount, 0) for amount in pad], "constant")


def _from_edges(mode: str, x: Tensor, pad: Sequence[Any]) -> Any:
    if x.is_complex():
        return decline("the tensor is complex")
    if _only_adds(pad):
        return decline("no amount can be negative")
    return _cropped(_pad_node(x, [torch.sym_max(amount, 0) for amount in pad], mode), pad)


def _circular(x: Tensor, pad: Sequence[Any]) -> Tensor:
    x = _cropped(x, pad)
    for place in range(0, len(pad), 2):
        axis = x.ndim - 1 - place // 2
        length, (before, after) = x.shape[axis], (torch.sym_max(n, 0) for n in pad[place : place + 2])
        require(
            (before <= length) & (after <= length), "Padding value causes wrapping around more than once."
        )
        if not known(before + after == 0):
            x = torch.cat([x.narrow(axis, length - before, before), x, x.narrow(axis, 0, after)], axis)
    return x


@PATTERN.rewrites("pad")
def pad_in_any_mode(x: Tensor, pad: list[Any], mode: str, value: Any) -> Any:
    if mode == "constant":
        return decline("the mode is constant")
    if len(pad) % 2 or not 1 <= x.ndim - len(pad) // 2 <= 2:
        return decline("the amounts do not fit the tensor's rank")
    if mode != "circular":
        return _from_edges("edge" if mode == "replicate" else mode, x, pad)
    has_kernel = opset() >= 19 and _only_adds(pad) and all(known(length > 0) for length in x.shape)
    return decline("one Pad can wrap around") if has_kernel else _circular(x, pad)


@PATTERN.rewrites(*each_rank("reflection_pad{}d replication_pad{}d"))
def pad_from_edges(x: Tensor, pad: Sequence[Any]) -> Any:
    return _from_edges("reflect" if operator_name().startswith("reflection") else "edge", x, pad)


@PATTERN.rewrites("constant_pad_nd")
def fill_with_number(x: Tensor, pad: Sequence[Any], value: Any) -> Any:
    if x.is_complex():
        return decline("the tensor is complex")
    if is_static(value):
        return decline("the value is fixed")
    return _pad_node(x, pad, "constant", number(value, x.dtype, x))


@PATTERN.intercepts(functional.pad)
def fill_at_run_time(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    (value,) = numbers(value, 1)
    if mode != "constant" or is_static(value):
        return decline("no run-time value fills the padding")
    return fill_with_number(input, numbers(list(pad), len(pad)), value)
