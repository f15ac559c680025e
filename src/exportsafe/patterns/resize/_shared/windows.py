"""Sliding windows whose size, stride and padding may be run-time numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import each_rank, steps
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.resize._shared.axes import pick
from exportsafe.rules import Integer, assume, check, is_static, known, onnx_op


def numbers(value: Any, count: int) -> list[Any]:
    """An argument as a number for each axis. torch takes one number, or a list of one, for all of them."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    values = [as_number(item) for item in values]
    if len(values) not in (1, count):
        raise RuntimeError(f"expected one number or {count}, but got {len(values)}")
    return values * count if len(values) == 1 else values


def output_sizes(x: Tensor, output_size: Any, count: int) -> list[Any]:
    """The target of adaptive pooling, where None keeps an axis as it is."""
    if x.ndim not in (count + 1, count + 2):
        raise RuntimeError(f"expected a tensor of {count + 1} or {count + 2} dimensions, but got {x.ndim}")
    pairs = zip(numbers(output_size, count), x.shape[-count:], strict=True)
    sizes = [length if size is None else size for size, length in pairs]
    for size in sizes:
        require(size >= 0, "an output size is negative")
    return sizes


def require(condition: Any, message: str) -> None:
    check(condition, message)
    assume(condition)


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis."""

    length: Integer
    kernel: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: bool

    @property
    def is_fixed(self) -> bool:
        return is_static(self.kernel, self.stride, self.padding, self.dilation)

    @property
    def span(self) -> Any:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def end_padding(self) -> Any:
        """With this much, rounding down gives torch's count: no window starts past the input."""
        if not self.ceil_mode:
            return self.padding
        if is_static(self.length) and self.is_fixed:
            windows = (self.length + self.padding + self._most_padding - self.span) // self.stride
            return max(windows * self.stride + self.span - self.length - self.padding, self.padding)
        return self._most_padding

    @property
    def _most_padding(self) -> Any:
        return torch.sym_min(self.padding + self.stride, self.span) - 1

    @property
    def count(self) -> Any:
        return (self.length + self.padding + self.end_padding - self.span) // self.stride + 1

    @property
    def is_whole_axis(self) -> bool:
        return known(self.kernel == self.length) and known(self.padding == 0) and known(self.dilation == 1)

    def validate(self) -> None:
        for value in (self.kernel, self.stride, self.dilation):
            require(value >= 1, "a window's size, stride and dilation must be at least 1")
        require(self.padding >= 0, "a window's padding must not be negative")
        reach = self.length + self.padding + self.end_padding
        require(reach >= self.span, "the window is larger than the padded input")

    def starts(self, like: Tensor) -> Tensor:
        """Where each window starts in the padded input."""
        return steps(1 if self.is_whole_axis else self.count, like) * self.stride

    def places(self, like: Tensor) -> Tensor:
        """[window, tap], in the padded input."""
        return self.starts(like)[:, None] + steps(self.kernel, like) * self.dilation


def sliding(
    lengths: Sequence[Any], kernel: Any, stride: Any, padding: Any, dilation: Any = 1, ceil_mode: bool = False
) -> list[Window]:
    if stride is None or (isinstance(stride, (list, tuple)) and not stride):
        stride = kernel
    columns = [numbers(value, len(lengths)) for value in (kernel, stride, padding, dilation)]
    return [Window(n, k, s, p, d, ceil_mode) for n, k, s, p, d in zip(lengths, *columns, strict=True)]


def padded(x: Tensor, windows: Sequence[Window], value: Any = 0) -> Tensor:
    amounts = [n for window in reversed(windows) for n in (window.padding, window.end_padding)]
    return x if all(known(n == 0) for n in amounts) else torch.constant_pad_nd(x, amounts, value)


def pool_node(op_type: str, x: Tensor, windows: Sequence[Window], **attributes: Any) -> Tensor:
    """MaxPool or AveragePool of a batch."""
    shape = [*x.shape[:2], *(window.count for window in windows)]
    return onnx_op(op_type, x, shape=shape, **pool_attributes(windows), **attributes)


def pool_attributes(windows: Sequence[Window]) -> dict[str, Any]:
    """ceil_mode is said as padding: before opset 22, ONNX and its runtime disagree on the last window."""
    attributes = {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [window.padding for window in windows] + [window.end_padding for window in windows],
    }
    dilations = [window.dilation for window in windows]
    return attributes if set(dilations) == {1} else attributes | {"dilations": dilations}


def gather_windows(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """Replaces an axis by [tap, window], the order in which the taps are reduced fastest."""
    return pick(x, axis, places.t())


def winning_tap(values: Tensor, axis: int) -> Tensor:
    """torch's pooling takes the last NaN, or else the first of the largest."""
    shape = [*values.shape[:axis], 1, *values.shape[axis + 1 :]]
    best = onnx_op("ArgMax", values, axis=axis, dtype=torch.int64, shape=shape)
    if not values.is_floating_point():
        return best
    taps = steps(values.shape[axis], values).reshape(-1, *[1] * (values.ndim - axis - 1))
    last_nan = torch.where(values.isnan(), taps, -1).amax(axis, keepdim=True)
    return torch.where(last_nan >= 0, last_nan, best)


def largest(x: Tensor, places: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
    """Max pooling of the last axes, each at its places [window, tap], and torch's flat indices."""
    values = x
    for axis in sorted(places):  # the last axis is the slowest, so it gets the least data
        values = gather_windows(values, axis, places[axis]).amax(axis)
    plane = x.shape[min(places) :]
    index = steps(math.prod(plane), x).reshape(plane).expand(x.shape)
    for axis in sorted(places, reverse=True):  # ties go to the first row
        x, index = gather_windows(x, axis, places[axis]), gather_windows(index, axis, places[axis])
        tap = winning_tap(x, axis)
        x, index = x.gather(axis, tap).squeeze(axis), index.gather(axis, tap).squeeze(axis)
    return values, index


def functions(templates: str) -> list[Any]:
    """Those of torch.nn.functional with these names, in each rank."""
    return [getattr(torch.nn.functional, name) for name in each_rank(templates)]
