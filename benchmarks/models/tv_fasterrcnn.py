"""Faster R-CNN on a small backbone, any image size."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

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
    def pool(size):
        return MultiScaleRoIAlign(["0"], size, 2)

    model = detection.FasterRCNN(
        backbone(),
        num_classes=3,
        min_size=96,
        max_size=160,
        rpn_anchor_generator=AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=20,
        box_roi_pool=pool(3),
        box_score_thresh=0.3,
    )
    nn.init.normal_(model.rpn.head.cls_logits.weight, std=1.0)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.5)
    return model
