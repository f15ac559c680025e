import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns._shared.axes import spatial_rank
from exportsafe.rules import Integer, Pattern, decline, known, operator_name

aten = torch.ops.aten
PATTERN = Pattern(
    "gradient-in-forward",
    title="torch.autograd.grad inside the model",
    cause="The weights are traced as constants, and the backward operators of convolutions, pooling, "
    "resizing and attention have no lowering.",
    cure="Autograd follows the weights too, and each backward operator is written in forward ones.",
)
Sizes = Sequence[Any]
_BAG_MEAN, _BAG_MAXIMUM = 1, 2


def per_axis(value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * rank if len(values) == 1 else values


def _cropped(x: Tensor, starts: Sizes, sizes: Sizes) -> Tensor:
    """The window on the last axes, with zeros where it reaches past the end."""
    for axis, start, size in zip(range(-len(sizes), 0), starts, sizes, strict=True):
        shape = list(x.shape)
        shape[axis] = torch.sym_max(start + size - shape[axis], 0)
        x = torch.cat([x, x.new_zeros(shape)], axis).narrow(axis, start, size)
    return x


def _weight_gradient(
    narrow: Tensor, wide: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    """Slides the convolution's output side over its input side, with the batch in place of the channels."""
    zeros = [0] * len(stride)
    images = wide.unflatten(1, [groups, weight.shape[1]]).transpose(0, 2).flatten(1, 2)
    sums = aten.convolution(
        images, narrow.transpose(0, 1), None, dilation, padding, stride, False, zeros, groups
    )
    return _cropped(sums.transpose(0, 1), zeros, weight.shape[2:])


@PATTERN.rewrites("convolution_backward")
def convolution(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    rank, zeros = x.ndim - 2, [0] * (x.ndim - 2)
    stride, padding, dilation = (per_axis(values, rank) for values in (stride, padding, dilation))

    def of_input() -> Tensor:
        early, late = (padding, zeros) if transposed else (zeros, padding)
        spread = aten.convolution(grad, weight, None, stride, early, dilation, not transposed, zeros, groups)
        return _cropped(spread, late, x.shape[2:])

    def of_weight() -> Tensor:
        if known(x.shape[0] == 0):  # to torch, a convolution of no channels has none
            return torch.zeros_like(weight)
        narrow, wide = (x, grad) if transposed else (grad, x)
        return _weight_gradient(narrow, wide, weight, stride, padding, dilation, groups)

    parts = of_input, of_weight, lambda: grad.sum([0, *range(2, x.ndim)])
    return tuple(part() if needed else None for part, needed in zip(parts, wanted, strict=True))


@PATTERN.rewrites(
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward adaptive_max_pool2d_backward",
    "adaptive_max_pool3d_backward",
)
def max_pool(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    first = -spatial_rank()
    zeros = torch.zeros_like(x).flatten(first)
    return zeros.scatter_add(-1, rest[-1].flatten(first), grad.flatten(first)).view(x.shape)


def _transposed(grad: Tensor, sizes: Sizes, along: Callable[[Tensor, int], Tensor]) -> Tensor:
    """For a map that is linear and treats each axis alone: on an identity matrix it gives its own matrix."""
    for index, size in enumerate(sizes):
        matrix = along(torch.eye(size, dtype=grad.dtype, device=grad.device)[None], index)[0]
        axis = index - len(sizes)
        grad = (grad.transpose(axis, -1) @ matrix.transpose(0, 1)).transpose(axis, -1)
    return grad


@PATTERN.rewrites("avg_pool2d_backward avg_pool3d_backward")
def average_pool(
    grad: Tensor,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    rank = spatial_rank()
    windows = list(
        zip(*(per_axis(values, rank) for values in (kernel, stride or kernel, padding)), strict=True)
    )

    def along(rows: Tensor, index: int) -> Tensor:
        means = aten.avg_pool1d(rows, *([n] for n in windows[index]), ceil_mode, count_padding)
        return (means != 0).to(means.dtype) if divisor else means

    return _transposed(grad / (divisor or 1), x.shape[-rank:], along)


@PATTERN.rewrites("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_average_pool(grad: Tensor, x: Tensor) -> Tensor:
    rank = spatial_rank()
    return _transposed(
        grad, x.shape[-rank:], lambda rows, index: F.adaptive_avg_pool1d(rows, [grad.shape[index - rank]])
    )


_RESIZES = {
    **{f"upsample_nearest{rank}d_backward": "upsample_nearest2d" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d_backward": "_upsample_nearest_exact2d" for rank in (1, 2, 3)},
    **{
        f"upsample_{kind}d_backward": "upsample_bilinear2d" for kind in ("linear1", "bilinear2", "trilinear3")
    },
    "upsample_bicubic2d_backward": "upsample_bicubic2d",
    "_upsample_bilinear2d_aa_backward": "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa_backward": "_upsample_bicubic2d_aa",
}


@PATTERN.rewrites(*_RESIZES)
def resize(grad: Tensor, sizes: Sizes, input_shape: Sizes, *rest: Any) -> Tensor:
    corners, scales = rest[: -len(sizes)], rest[-len(sizes) :]

    def along(rows: Tensor, index: int) -> Tensor:
        forward = getattr(aten, _RESIZES[operator_name()]).default
        return forward(rows[None], [rows.shape[1], sizes[index]], *corners, None, scales[index])[0]

    return _transposed(grad, input_shape[2:], along)


@PATTERN.rewrites("hardtanh_backward")
def hardtanh(grad: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    """The stock lowering lets the gradient through at the bounds themselves."""
    return torch.where((x <= low) | (x >= high), 0, grad)


@PATTERN.rewrites("_cdist_backward")
def cdist(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    differences, distances = a.unsqueeze(-2) - b.unsqueeze(-3), distances.unsqueeze(-1)
    sizes = differences.abs()
    slopes = (sizes == distances).to(a.dtype) if p == math.inf else (sizes / distances) ** (p - 1) * (p != 0)
    return (torch.where(differences == 0, 0, differences.sign() * slopes) * grad.unsqueeze(-1)).sum(-2)


@PATTERN.rewrites("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    heads, sharing = key.shape[1], query.shape[1] // key.shape[1]
    key, value = (x if sharing == 1 else x.repeat_interleave(sharing, 1) for x in (key, value))
    scores = query @ key.mT * scale
    scores = scores if attn_mask is None else scores + attn_mask
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    weights = scores.softmax(-1).masked_fill(scores == -math.inf, 0)  # a row may be masked whole
    of_scores = weights * (grad @ value.mT - (grad * output).sum(-1, keepdim=True)) * scale
    shared = of_scores.mT @ query, weights.mT @ grad
    return of_scores @ key, *(x if sharing == 1 else x.unflatten(1, [heads, sharing]).sum(2) for x in shared)


@PATTERN.rewrites("_embedding_bag_backward")
def embedding_bag(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    bag_sizes: Tensor,
    largest: Tensor,
    rows: Integer,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding: int,
) -> Any:
    if by_frequency:
        return decline("the gradient is scaled by frequency")
    if mode == _BAG_MAXIMUM:
        return decline("the mode is 'max'")
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    shares = (indices != padding).to(grad.dtype) * (1 if factors is None else factors)
    if mode == _BAG_MEAN:
        shares = shares / shares.new_zeros(grad.shape[0]).index_add(0, bags, shares).clamp(min=1)[bags]
    return grad.new_zeros(rows, grad.shape[1]).index_add(0, indices, grad[bags] * shares[:, None])


@PATTERN.rewrites("_weight_norm_interface_backward")
def weight_norm(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, ...]:
    axes, norms = [axis for axis in range(grad.ndim) if axis != dim], norms.view(length.shape)
    along = grad * direction / norms
    along = along.sum(axes, keepdim=True) if axes else along
    return length / norms * (grad - direction / norms * along), along
