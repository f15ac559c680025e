"""torchvision's operators, known by name. Each joins the pattern for the same fault in plain torch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.order.sort_order import PATTERN as SORT_ORDER
from exportsafe.patterns.resize._shared import sampling
from exportsafe.patterns.resize._shared.axes import greatest, pick
from exportsafe.patterns.resize._shared.windows import require, sliding
from exportsafe.patterns.resize.adaptive_average_pool import PATTERN as AVERAGE_POOL
from exportsafe.patterns.resize.adaptive_max_pool import PATTERN as MAX_POOL
from exportsafe.patterns.resize.grid_sampling import PATTERN as SAMPLING
from exportsafe.rules import ExportError, capabilities, decline, is_static, note, onnx_op, opset

Pair = tuple[Tensor, Tensor]


@SORT_ORDER.rewrites("torchvision::nms")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """ONNX's operator gets ranks for scores, so that NaN, ties and float64 are ordered as in torch."""
    if threshold < 0:
        raise ExportError("ONNX has no suppression at a negative overlap", "use 0 or more", SORT_ORDER.id)
    if boxes.dtype == torch.float64:
        note("precision", "NonMaxSuppression measures the overlap of float64 boxes in float32")
    limit = np.float32(min(threshold, 1))
    if float(limit) > threshold:  # torchvision compares the overlap with the unrounded threshold
        limit = np.nextafter(limit, np.float32(0))
    order = scores.argsort(dim=0, descending=True, stable=True)
    low, high = pick(boxes.float(), 0, order).split(2, 1)
    corners = torch.cat([low, torch.maximum(low, high)], 1)  # ONNX would turn an inverted box around
    ranks = -steps(scores.shape[0], scores).float()
    inputs = corners[None], ranks[None, None], [2**31 - 1], corners.new_full([1], float(limit))
    kept = onnx_op("NonMaxSuppression", *inputs, dtype=torch.int64, shape=[None, 3])
    return pick(order, 0, kept[:, 2])


def _corners(rois: Tensor, scale: float) -> Tensor:
    """Rounded as in C, with halves away from zero."""
    scaled = (widened(rois)[:, 1:] * scale).double()
    return ((scaled.abs() + 0.5).floor() * scaled.sign()).long()


def _bins(start: Tensor, extent: Tensor, count: Any, limit: Any, dtype: torch.dtype) -> Pair:
    """The pixels [roi, bin, tap] of each bin along one axis, and whether each tap is inside its bin."""
    edges = steps(count + 1, start).to(dtype) * (extent.clamp(min=1).to(dtype) / count)[:, None]
    first = (edges[:, :-1].floor().long() + start[:, None]).clamp(0, limit)
    end = (edges[:, 1:].ceil().long() + start[:, None]).clamp(0, limit)
    pixels = first[..., None] + steps(greatest(end - first, 1), start)
    return pixels, pixels < end[..., None]


def _bin_pixels(rows: Pair, columns: Pair, width: Any) -> Pair:
    """The same for both axes: flat places [roi, 1, row, column, tap]."""
    down, across = (..., None, slice(None), None), (slice(None), None, slice(None), None)
    inside = rows[1][down] & columns[1][across]
    places = torch.where(inside, rows[0][down] * width + columns[0][across], 0)
    return places.flatten(3)[:, None], inside.flatten(3)[:, None]


def _read(x: Tensor, rois: Tensor, channels: Tensor, places: Tensor) -> Tensor:
    planes = rois[:, 0].long()[:, None, None, None] * x.shape[1] + channels
    return pick(x.flatten(), 0, planes[..., None] * math.prod(x.shape[2:]) + places)


def _max_roi_pool(x: Tensor, rois: Tensor, scale: float, height: int, width: int) -> Tensor:
    """ONNX Runtime takes no empty list of regions, so one is added."""
    count, spare = rois.shape[0], torch.constant_pad_nd(rois, [0, 0, 0, 1])
    shape = [count + 1, x.shape[1], height, width]
    y = onnx_op("MaxRoiPool", x, spare, shape=shape, pooled_shape=[height, width], spatial_scale=float(scale))
    return y[:count]


@SAMPLING.rewrites("torchvision::roi_align")
def roi_align(x: Tensor, rois: Tensor, scale: Any, *settings: Any) -> Any:
    """ONNX takes the scale as an attribute, so a run-time one is applied to the boxes."""
    if is_static(scale):
        return decline("the scale is fixed")
    scaled = torch.cat([rois[:, :1], rois[:, 1:] * scale], 1)
    return torch.ops.torchvision.roi_align(x, scaled, 1.0, *settings)


@MAX_POOL.rewrites("torchvision::roi_pool")
def roi_pool(x: Tensor, rois: Tensor, scale: float, height: Any, width: Any) -> Pair:
    y = widened(x)
    left, top, right, bottom = _corners(rois, scale).unbind(1)
    rows = _bins(top, bottom - top + 1, height, x.shape[2], y.dtype)
    columns = _bins(left, right - left + 1, width, x.shape[3], y.dtype)
    places, inside = _bin_pixels(rows, columns, x.shape[3])
    values = _read(y, rois, steps(x.shape[1], x)[:, None, None], places)
    lowest = torch.finfo(torch.float32).min
    values = torch.where(inside & (values > lowest), values, lowest)  # torchvision passes over NaN
    largest = values.amax(4)
    winner = places.expand(values.shape).gather(4, values.argmax(4, keepdim=True)).squeeze(4)
    indices = torch.where(largest > lowest, winner, -1).int()
    if (
        x.dtype == torch.float32
        and is_static(height, width)
        and opset() < 22
        and capabilities().tuned_for_cpu
    ):
        return _max_roi_pool(x, rois, scale, height, width), indices  # unused indices leave the graph
    return torch.where(inside[..., 0], largest, 0.0).to(x.dtype), indices


def _channel_of_each_bin(x: Tensor, height: Any, width: Any) -> Tensor:
    require(x.shape[1] % (height * width) == 0, "the channels must be a multiple of the number of bins")
    return steps(x.shape[1], x).reshape(x.shape[1] // (height * width), height, width)


@AVERAGE_POOL.rewrites("torchvision::ps_roi_pool")
def ps_roi_pool(x: Tensor, rois: Tensor, scale: float, height: Any, width: Any) -> Pair:
    y, channels = widened(x), _channel_of_each_bin(x, height, width)
    left, top, right, bottom = _corners(rois, scale).unbind(1)
    rows = _bins(top, bottom - top, height, x.shape[2] - 1, y.dtype)
    columns = _bins(left, right - left, width, x.shape[3] - 1, y.dtype)
    places, inside = _bin_pixels(rows, columns, x.shape[3])
    means = torch.where(inside, _read(y, rois, channels, places), 0.0).sum(4) / inside.sum(4).clamp(min=1)
    return means.to(x.dtype), channels.int().expand(means.shape).clone()


@SAMPLING.rewrites("torchvision::ps_roi_align")
def ps_roi_align(x: Tensor, rois: Tensor, scale: float, height: Any, width: Any, ratio: int) -> Any:
    """Aligns every channel, then keeps each channel's own bin."""
    if not is_static(height, width):
        return decline("the output size must be fixed")
    channels, bins, count = _channel_of_each_bin(x, height, width), height * width, rois.shape[0]
    settings: dict[str, Any] = {
        "output_height": height,
        "output_width": width,
        "sampling_ratio": max(ratio, 0),
    }
    inputs, shape = (x, rois[:, 1:], rois[:, 0].long()), [count, x.shape[1], height, width]
    aligned = onnx_op("RoiAlign", *inputs, shape=shape, spatial_scale=float(scale), **settings)
    y = pick(aligned.flatten(1), 1, channels * bins + channels % bins)
    if ratio <= 0:  # torchvision divides by the number of samples even where there are none
        extents = (rois[:, 3:] * scale - 0.5) - (rois[:, 1:3] * scale - 0.5)
        samples = (extents[:, 0] / width).ceil() * (extents[:, 1] / height).ceil()
        y = torch.where(samples[:, None, None, None] == 0, math.nan, y)
    return y, channels.int().expand(y.shape).clone()


@SAMPLING.rewrites("torchvision::deform_conv2d")
def deform_conv2d(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *rest: Any,
) -> Any:
    """For the opsets that have no DeformConv."""
    if opset() >= 19 and is_static(*rest):
        return decline("one DeformConv says it")
    stride, padding, dilation, (groups, fields, use_mask) = rest[:2], rest[2:4], rest[4:6], rest[6:]
    rows, columns = sliding(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    batch, kernel, size = x.shape[0], weight.shape[2:], offset.shape[2:]
    shifts = offset.reshape(batch * fields, *kernel, 2, *size)
    down = shifts[:, :, :, 0] + (rows.places(x).t() - rows.padding)[:, None, :, None]
    across = shifts[:, :, :, 1] + (columns.places(x).t() - columns.padding)[:, None]
    planes = x.reshape(batch * fields, x.shape[1] // fields, *x.shape[2:])
    samples = sampling.blend(planes, [down.flatten(1), across.flatten(1)])
    if use_mask:
        samples = samples * mask.reshape(batch * fields, 1, samples.shape[2])
    depth = math.prod(weight.shape[1:])
    filters = weight.reshape(groups, weight.shape[0] // groups, depth)
    y = filters @ samples.reshape(batch, groups, depth, math.prod(size))
    return y.reshape(batch, weight.shape[0], *size) + bias[:, None, None]
