import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns._shared.operands import as_dtype, count_of, widened
from exportsafe.rules import Pattern, decline, known, onnx_op, operator_name

aten = torch.ops.aten
PATTERN = Pattern(
    "batch-statistics",
    title="Normalization by the statistics of the batch",
    cause="training=True is ignored: the running statistics are used instead, and never updated.",
    cure="The graph computes the statistics, and carries the running ones as state.",
)
MaybeTensor = Tensor | None


def _standardize(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, and the mean, variance and reciprocal deviation with every axis kept."""
    x = widened(x)
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(axes, keepdim=True)
    factor = (variance + eps).rsqrt()
    return centred * factor, mean, variance, factor


def _affine(x: Tensor, weight: MaybeTensor, bias: MaybeTensor, shape: Sequence[Any]) -> Tensor:
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


def _per_channel(x: Tensor) -> list[Any]:
    return [x.shape[1]] + [1] * (x.ndim - 2)


def _unbiased(variance: Tensor, count: Any) -> Tensor:
    count = as_dtype(count, variance.dtype)
    return variance * count / (count - 1)


def _update(running: MaybeTensor, latest: Tensor, momentum: float, x: Tensor) -> None:
    """An empty batch leaves the statistics alone."""
    if running is not None and momentum != 0:
        blended = latest * momentum + running * (1 - momentum)
        running.copy_(torch.where(as_dtype(x.numel() > 0, torch.bool), blended, running))


def _statistics_dtype(x: Tensor, *parameters: MaybeTensor) -> torch.dtype:
    return next((parameter.dtype for parameter in parameters if parameter is not None), x.dtype)


@PATTERN.rewrites("native_batch_norm _native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not training:
        return decline("it uses the running statistics")
    axes = [0, *range(2, x.ndim)]
    result, mean, variance, factor = _standardize(x, axes, eps)
    _update(running_mean, mean.flatten(), momentum, x)
    _update(running_var, _unbiased(variance.flatten(), count_of(x, axes)), momentum, x)
    dtype = _statistics_dtype(x, weight, bias, running_mean)
    result = _affine(result, weight, bias, _per_channel(x)).to(x.dtype)
    return result, mean.flatten().to(dtype), factor.flatten().to(dtype)


@PATTERN.rewrites("_native_batch_norm_legit.no_stats")
def untracked_batch_norm(x: Tensor, weight: MaybeTensor, bias: MaybeTensor, *settings: Any) -> Any:
    return batch_norm(x, weight, bias, None, None, *settings)


@PATTERN.rewrites("batch_norm")
def public_batch_norm(*args: Any) -> Any:
    if args[0].is_complex():
        return decline("the tensor is complex")
    if known(args[0].numel() == 0):
        return args[0].clone()
    results = batch_norm(*args[:-1])
    return results if results is NotImplemented else results[0]


@PATTERN.intercepts(torch.native_batch_norm)
def frozen_batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """On the CPU it returns empty statistics unless it computed them."""
    if input.device.type != "cpu" or (args[4] if len(args) > 4 else kwargs["training"]):
        return decline("the statistics are computed, or not on the CPU")
    result, mean, _ = aten.native_batch_norm.default(input, *args, **kwargs)
    return result, input.new_zeros(0, dtype=mean.dtype), input.new_zeros(0, dtype=mean.dtype)


@PATTERN.rewrites("instance_norm")
def instance_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if not use_input_stats:
        return F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is None and running_var is None and _statistics_dtype(x, weight, bias) == x.dtype:
        return decline("torch.onnx is right for one dtype and no running statistics")
    axes = range(2, x.ndim)
    result, mean, variance, _ = _standardize(x, list(axes), eps)
    _update(running_mean, mean.mean(0).flatten(), momentum, x)
    _update(running_var, _unbiased(variance, count_of(x, axes)).mean(0).flatten(), momentum, x)
    return _affine(result, weight, bias, _per_channel(x)).to(x.dtype)


@PATTERN.rewrites("layer_norm native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Any], weight: MaybeTensor, bias: MaybeTensor, eps: float, *rest: Any
) -> Any:
    """LayerNormalization takes no empty axis and no mixed dtypes, and its statistics are float32."""
    name = operator_name()
    dtype, axes = _statistics_dtype(x, weight, bias), range(x.ndim - len(shape), x.ndim)
    fits = dtype == x.dtype and (name == "layer_norm" or dtype == torch.float32)
    if fits and not known(count_of(x, axes) == 0):
        return decline("one LayerNormalization says it")
    result, mean, _, factor = _standardize(x, list(axes), eps)
    result = _affine(result, weight, bias, shape).to(x.dtype)
    if known(count_of(x, axes) == 0):
        mean = torch.zeros_like(mean)
    return result if name == "layer_norm" else (result, mean.to(dtype), factor.to(dtype))


@PATTERN.rewrites("group_norm")
def group_norm(x: Tensor, groups: int, weight: MaybeTensor, bias: MaybeTensor, eps: float, *rest: Any) -> Any:
    """The stock lowering reshapes with -1, which fails on an empty batch."""
    if known(x.numel() > 0):
        return decline("the input is never empty")
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:]))
    result = onnx_op("InstanceNormalization", grouped, x.new_ones(groups), x.new_zeros(groups), epsilon=eps)
    return _affine(result.view(x.shape), weight, bias, _per_channel(x)).to(x.dtype)


@PATTERN.rewrites("native_group_norm")
def native_group_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    eps: float,
) -> Any:
    if known(x.numel() > 0) and x.dtype == torch.float32:
        return decline("the input is float32 and never empty")
    result, mean, _, factor = _standardize(x.reshape(batch, groups, channels // groups * area), [2], eps)
    result = _affine(result.view(x.shape), weight, bias, _per_channel(x))
    dtype = _statistics_dtype(x, weight, bias)
    return result.to(x.dtype), mean.squeeze(2).to(dtype), factor.squeeze(2).to(dtype)


@PATTERN.rewrites("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[Any], weight: MaybeTensor, eps: float | None) -> Any:
    """From opset 23 on, the lowering takes the default eps of float32 for every dtype."""
    if x.dtype != torch.float64:
        return decline("torch.onnx is right for all but float64")
    power = (x * x).mean(list(range(-len(shape), 0)), keepdim=True)
    return _affine(
        x * (power + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt(), weight, None, shape
    )
