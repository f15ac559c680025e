"""Layers in plain torch calls, for when autograd follows them. torch's own kernels fix the batch size."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns.layers import gradient_in_forward
from exportsafe.patterns.layers._shared.tracer import resumer
from exportsafe.patterns.layers.gradient_in_forward import PATTERN, per_axis
from exportsafe.patterns.sequences._shared.recurrence import KINDS
from exportsafe.rules import ExportError, Tier, decline, is_static, operator_name

aten = torch.ops.aten


@PATTERN.intercepts(F.interpolate, priority=Tier.GRADIENT)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    rank = input.ndim - 2
    name = f"upsample_{mode.replace('-', '_')}{rank}d{'_aa' * antialias}"
    name = f"_{name}" if antialias or mode == "nearest-exact" else name
    if not hasattr(aten, name):
        return decline("torch has no upsampling operator for this mode and rank")
    if (size is None) == (scale_factor is None):
        return decline("it needs either a size or a scale")
    scales = per_axis(scale_factor, rank)
    if size is None:
        pairs = zip(input.shape[2:], scales, strict=True)
        size = [n * int(scale) if scale == int(scale) else math.floor(n * scale) for n, scale in pairs]
    corners = [] if mode.startswith("nearest") else [bool(align_corners)]
    return getattr(aten, name).default(
        input, per_axis(size, rank), *corners, *([] if recompute_scale_factor else scales)
    )


class _Convolution(torch.autograd.Function):
    """Its backward is made of convolutions, so that a gradient of the gradient is a first one again."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: Any) -> Tensor:
        context.save_for_backward(x, weight)
        context.options, context.resume = options, resumer()
        with dispatch.autograd_dispatch(False):
            return aten.convolution(x, weight, bias, *options)

    @staticmethod
    def backward(context: Any, *grad: Tensor) -> Any:
        arguments: Any = *grad, *context.saved_tensors, None, *context.options, context.needs_input_grad[:3]
        with context.resume(), dispatch.autograd_dispatch(False):
            return *gradient_in_forward.convolution(*arguments), None


@PATTERN.intercepts(torch.conv1d, torch.conv2d, torch.conv3d, priority=Tier.GRADIENT)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if isinstance(padding, str):
        return decline("the padding is given by name")
    if input.ndim != weight.ndim or input.is_complex():
        return decline("the input is complex or has no batch axis")
    rank = input.ndim - 2
    steps = (per_axis(value, rank) for value in (stride, padding, dilation))
    return _Convolution.apply(input, weight, bias, (*steps, False, [0] * rank, groups))


@PATTERN.intercepts(F.batch_norm, priority=Tier.GRADIENT)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training != (running_mean is None):
        return decline("the running statistics are updated, or missing")
    if input.dtype not in (torch.float32, torch.float64):
        return decline("the input is neither float32 nor float64")
    x, others = input.movedim(1, -1), list(range(input.ndim - 1))
    x = x - (x.mean(others) if running_mean is None else running_mean)
    x = x * ((x.square().mean(others) if running_var is None else running_var) + eps).rsqrt()
    x = x if weight is None else x * weight
    return (x if bias is None else x + bias).movedim(-1, 1)


@PATTERN.intercepts(torch.bilinear, priority=Tier.GRADIENT)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias)


@PATTERN.intercepts(*(getattr(torch, f"{name}_cell") for name in KINDS), priority=Tier.GRADIENT)
def step(x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
    kind, states = KINDS[operator_name().removesuffix("_cell")], [hx] if isinstance(hx, Tensor) else hx
    new = kind.step(F.linear(x, w_ih, b_ih), F.linear(states[0], w_hh, b_hh), states)
    return new[0] if isinstance(hx, Tensor) else new


@PATTERN.intercepts(*(getattr(torch, name) for name in KINDS), priority=Tier.GRADIENT)
def layers(x: Tensor, hx: Any, weights: Sequence[Tensor], *options: Any) -> Any:
    if not isinstance(options[0], bool):
        cause = "gradients through a recurrent layer on a packed sequence have no form in the graph"
        raise ExportError(cause, "run the layer on the padded batch", PATTERN.id)
    has_bias, layer_count, dropout, train, bidirectional, batch_first = options
    x, directions = x.transpose(0, 1) if batch_first else x, 1 + bidirectional
    if not is_static(x.shape[0]):
        cause = "gradients through a recurrent layer need its steps written out, and their number varies"
        raise ExportError(cause, "make the length of the sequence static", PATTERN.id)
    per_run, finals = len(weights) // (layer_count * directions), []
    for layer in range(layer_count):
        x, runs = F.dropout(x, dropout, train and layer > 0), []
        for number, order in zip(range(layer * directions, (layer + 1) * directions), (1, -1), strict=False):
            own = weights[number * per_run : (number + 1) * per_run]
            states, outputs = [state[number] for state in ([hx] if isinstance(hx, Tensor) else hx)], []
            for item in x.unbind()[::order]:
                hidden, *rest = step(item, states, *own[: 2 + 2 * has_bias])
                states = [F.linear(hidden, own[-1]) if per_run % 2 else hidden, *rest]  # with proj_size
                outputs.append(states[0])
            runs.append(torch.stack(outputs[::order]))
            finals.append(states)
        x = torch.cat(runs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))
