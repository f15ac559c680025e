"""The stock MobileNet Faster R-CNN with its feature pyramid, any image size."""

import torch
from torchvision.models import detection

DYN = torch.export.Dim.DYNAMIC
ATOL = RTOL = 2e-3
DYNAMIC_SHAPES = ([{1: DYN, 2: DYN}],)


def Model():
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=3,
        min_size=128,
        max_size=256,
        rpn_pre_nms_top_n_test=30,
        rpn_post_nms_top_n_test=15,
        box_score_thresh=0.3,
    )
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.backbone(4 * torch.rand(2, 3, 128, 128) - 2)  # settle the statistics
    return model


def inputs():
    return [([torch.rand(3, h, w)],) for h, w in [(128, 176), (200, 128), (128, 128)]]
