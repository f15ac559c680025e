"""RetinaNet on a small backbone, any image size."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator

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
    model = detection.RetinaNet(
        backbone(),
        num_classes=3,
        min_size=96,
        max_size=160,
        score_thresh=0.24,
        topk_candidates=40,
        anchor_generator=AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
    )
    for layer in model.head.classification_head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    nn.init.constant_(model.head.classification_head.cls_logits.bias, -1.5)
    return model
