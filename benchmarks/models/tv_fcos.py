"""FCOS on a small backbone, any image size."""

import torch
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ([{1: DYN, 2: DYN}],)
ATOL = RTOL = 1e-3


def Model():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8))
    backbone.out_channels = 32
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    return detection.FCOS(
        backbone,
        3,
        min_size=64,
        max_size=96,
        anchor_generator=anchors,
        score_thresh=0.05,
        topk_candidates=30,
        detections_per_img=10,
    )


def inputs():
    return [([torch.rand(3, h, w)],) for h, w in ((60, 80), (90, 50))]
