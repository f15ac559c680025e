"""LR-ASPP segmentation on MobileNetV3."""

import torch
from torchvision.models import segmentation

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN},)


def Model():
    return segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)


def inputs():
    return [(torch.rand(b, 3, h, w),) for b, h, w in ((2, 64, 48), (1, 70, 90))]
