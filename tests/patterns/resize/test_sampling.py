"""Sampling, convolution, patches and padding."""

import itertools

import pytest
import support
import torch
from torch.nn import functional as F

IMAGE = {0: "n", 2: "h", 3: "w"}


def images(*shapes, channels=4):
    torch.manual_seed(0)
    return [(torch.randn(batch, channels, *lengths),) for batch, *lengths in shapes]


@pytest.mark.parametrize(("count", "opset"), [(2, 18), (3, 18), (3, 20)])
def test_grid_sample_in_every_mode(count, opset):
    modes = ["bilinear", "nearest", *["bicubic"] * (count == 2)]
    options = list(itertools.product(modes, ["zeros", "border", "reflection"], [False, True]))
    torch.manual_seed(0)
    x, shape = torch.randn(2, 2, *[4, 5, 1][:count]), [2, *[5] * count, count]
    inputs = [(x, torch.randn(shape) * 2), (x, torch.randint(-24, 24, shape) / 8)]  # the second has ties
    support.round_trip(lambda x, g: [F.grid_sample(x, g, *o) for o in options], inputs, opset_version=opset)


def test_grid_sample_far_outside():
    options = list(itertools.product(["bilinear", "nearest", "bicubic"], ["zeros", "border"], [False]))
    grid = torch.tensor([[1e10, 0.1], [0.2, -torch.inf], [torch.inf, 0.3], [torch.nan, 0.4], [0.1, 0.2]])
    inputs = [(torch.randn(1, 2, 4, 5), grid[None, None])]
    support.round_trip(lambda x, g: [F.grid_sample(x, g, *o) for o in options], inputs)


@pytest.mark.filterwarnings("ignore:.*unit-size grids")
def test_affine_grid():
    def model(x):
        theta = x[:, :3, :1, :1].flatten(1)[:, :, None].cumsum(1) * torch.arange(1, 5)
        volume = (*x.shape[:2], 3, *x.shape[2:])
        return F.affine_grid(theta[:, :2, 1:], x.shape, True), F.affine_grid(theta, volume, False)

    support.round_trip(model, images((2, 3, 4), (1, 1, 5), (3, 6, 1)), (IMAGE,))


def test_convolution_arguments():
    weight, bias = torch.randn(4, 2, 3, 2), torch.randn(4)

    def model(x):
        step = x.shape[2] // 2
        return (
            F.conv2d(x, weight, None, [2], [1], [1], 2),
            F.conv2d(x, weight, bias, padding=step, groups=2),
            F.conv2d(x, weight, bias, stride=step, groups=2),
            F.conv_transpose2d(x, weight, bias, 1, 0, 1, 2, 2),
            F.conv_transpose2d(x, weight, None, 2, 1, x.shape[3] % 2),
            F.conv_transpose3d(x[:, :, None], weight[:, :, None], None, [2], [0], [1]),
            F.conv3d(x[:, :, None], weight[:, :, None], groups=2),
        )

    support.round_trip(model, images((2, 6, 7), (1, 3, 2), (0, 5, 5)), (IMAGE,), optimize=False)


def test_a_kernel_for_each_sample():
    def model(x):
        batch, kernels = x.shape[0], x[:, :, :3, :3]
        joined = x.reshape(1, batch * 4, 5, 6)
        return (
            F.conv2d(joined, kernels, padding=1, groups=batch),
            F.conv1d(joined.sum(2), kernels.sum(2), groups=batch),
            F.conv_transpose2d(joined, kernels.reshape(batch * 4, 1, 3, 3), None, 2, 1, 1, batch),
        )

    support.round_trip(model, images((2, 5, 6), (1, 5, 6), (3, 5, 6)), ({0: "n"},))


def test_patches():
    def model(x):
        size, kernel = x.shape[2:], (x.shape[2] // 2, 2)
        return (
            F.unfold(x, 2, stride=2),
            F.unfold(x.sum(0), 3, padding=1),
            F.unfold(x > 0, (2, 3), (2, 1), (0, 2), (1, 2)),
            F.fold(F.unfold(x, kernel), size, kernel),
            F.fold(F.unfold(x.double().sum(0), 2, padding=1), size, 2, padding=1),
            F.fold(F.unfold(x.sum(0), 2), size, 2),
        )

    support.round_trip(model, images((2, 6, 7), (1, 3, 2), (0, 5, 5)), (IMAGE,))


def test_pixel_shuffle_keeps_every_bit():
    def model(x):
        large = x.long() + 2**60 + 1
        return (
            F.pixel_unshuffle(x, 2),
            F.pixel_unshuffle(large[None], 2),
            F.pixel_shuffle(large, 2),
            F.pixel_unshuffle(x, x.shape[2] // 2),
        )

    support.round_trip(model, images((2, 4, 6), (1, 2, 2), (1, 6, 6)), (IMAGE,))


def test_padding():
    def model(x):
        amounts = [(1, 2, 3, 0), (-2, 2, 1, -2), (0, 5 - x.shape[3], x.shape[2] % 3, 0)]
        return (
            *(F.pad(x, pad, mode) for pad in amounts for mode in ("reflect", "replicate", "circular")),
            F.pad(x, (-x.shape[3], 2, 0, 0), "replicate"),
            F.pad(x, (1, -1), value=x.shape[2]),
            F.pad(x, (1, 1), value=x.sum()),
        )

    support.round_trip(model, images((2, 6, 7), (1, 4, 4), (0, 5, 5)), (IMAGE,))


def regions(count):
    corners = torch.rand(count, 2) * 12 - 2
    return torch.cat([torch.randint(2, (count, 1)), corners, corners + torch.rand(count, 2) * 12], 1)


def test_torchvision_nms():
    ops = pytest.importorskip("torchvision.ops")
    torch.manual_seed(0)
    inputs = [(regions(count)[:, 1:].round(), torch.randn(count).round()) for count in (30, 0, 1, 40)]
    boxes, scores = inputs[-1]
    boxes[::3], scores[:3] = boxes[::3].roll(2, 1), torch.tensor([torch.nan, -torch.inf, torch.inf])
    support.round_trip(lambda b, s: [ops.nms(b, s, t) for t in (0.0, 0.3, 1.5)], inputs, ({0: "k"}, {0: "k"}))


def test_torchvision_regions():
    pytest.importorskip("torchvision.ops")
    ops = torch.ops.torchvision

    def model(x, rois):
        return (
            ops.roi_align(x, rois, 0.5, 2, 3, -1, True),
            ops.roi_pool(x, rois, 0.5, 2, 3),
            ops.ps_roi_align(x, rois, 0.5, 2, 3, -1),
            ops.ps_roi_pool(x, rois, 0.5, 2, 3),
        )

    batches = images((2, 9, 11), (2, 5, 4), (2, 1, 1), channels=12)
    inputs = [(x, regions(count)) for (x,), count in zip(batches, (7, 0, 3), strict=True)]
    support.round_trip(model, inputs, (IMAGE, {0: "k"}))


def test_torchvision_deformable_convolution_before_its_opset():
    ops = pytest.importorskip("torchvision.ops")
    weight, bias = torch.randn(6, 2, 3, 2), torch.randn(6)
    inputs = [(torch.randn(2, 4, 5, 6), torch.randn(2, 24, 5, 6) * 2, torch.randn(2, 12, 5, 6))]
    support.round_trip(
        lambda x, offset, mask: ops.deform_conv2d(x, offset, weight, bias, 1, 1, (1, 2), mask),
        inputs,
        opset_version=18,
    )
