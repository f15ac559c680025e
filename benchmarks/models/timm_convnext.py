"""ConvNeXt V2 on images of any size."""

import timm
import torch

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN},)


def Model():
    return timm.create_model("convnextv2_atto", depths=(1, 1, 1, 1), num_classes=5)


def inputs():
    return [(torch.rand(b, 3, h, w),) for b, h, w in ((2, 64, 64), (1, 96, 70))]
