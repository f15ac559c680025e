"""The weights that a quantized layer keeps packed for one of torch's engines."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.quantized._shared.grids import Grid, quantize, without_overflow
from exportsafe.patterns.quantized._shared.operands import grid_of, named, once_for, stored_levels
from exportsafe.tracing.functions.quantized import is_quantized, is_quantized_weight


@dataclass(frozen=True)
class Layer:
    """A linear layer or a convolution. `weight` is quantized, unless the layer is one of float16."""

    weight: Tensor
    bias: Tensor | None
    stride: Any = ()
    padding: Any = ()
    dilation: Any = ()
    groups: int = 1
    output_padding: Any = ()

    @property
    def is_quantized(self) -> bool:
        return is_quantized(self.weight)

    def levels(self) -> tuple[Tensor, Grid]:
        if is_quantized_weight(self.weight):
            levels, grid = stored_levels(self.weight)
        else:
            grid = grid_of(self.weight)
            levels = quantize(self.weight, grid)
        # torch's other engines overflow as ONNX Runtime does, and their qconfigs leave a bit spare for it.
        return without_overflow(levels, grid) if is_qnnpack() else (levels, grid)


def is_qnnpack() -> bool:
    return torch.backends.quantized.engine == "qnnpack"


def unpack_linear(packed: Any) -> Layer:
    if isinstance(packed, Layer):
        return packed
    weight, bias = once_for(packed, lambda: torch.ops.quantized.linear_unpack(packed))
    return Layer(weight, None if bias is None else named(bias, "bias"))


def unpack_convolution(packed: Any, rank: int, transposed: bool) -> Layer:
    if isinstance(packed, Layer):
        return packed
    unpack = getattr(torch.ops.quantized, f"conv{'_transpose' * transposed}{rank}d_unpack")
    weight, bias = once_for(packed, lambda: unpack(packed))
    # One of rank 1 is packed as one of rank 2.
    stride, padding, dilation, output_padding = (
        sizes[-rank:]
        for sizes in (packed.stride(), packed.padding(), packed.dilation(), packed.output_padding())
    )
    bias = None if bias is None else named(bias, "bias")
    return Layer(weight, bias, stride, padding, dilation, packed.groups(), output_padding)
