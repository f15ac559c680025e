"""SSD (the class behind SSDlite) on a small backbone, any image size."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

DYN = torch.export.Dim.DYNAMIC

ATOL = RTOL = 1e-3
DYNAMIC_SHAPES = ([{1: DYN, 2: DYN}],)


def inputs():
    return [([torch.rand(3, h, w)],) for h, w in [(80, 112), (120, 72), (96, 96)]]


def backbone(width=32):
    net = nn.Sequential(nn.Conv2d(3, 16, 5, 4, 2), nn.ReLU(), nn.Conv2d(16, width, 3, 2, 1))
    net.out_channels = width
    return net


def Model():
    net = backbone()
    net.out_channels = [32]
    return detection.ssd.SSD(
        net,
        DefaultBoxGenerator([[2]], scales=[0.2, 0.5]),
        (64, 64),
        num_classes=3,
        score_thresh=0.4,
        topk_candidates=30,
    )
