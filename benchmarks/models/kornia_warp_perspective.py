"""Rectify a quadrilateral: four corners to a homography to a warp."""

import torch
from kornia import geometry

DYN = torch.export.Dim.DYNAMIC

ATOL = RTOL = 1e-3
DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN}, {0: DYN})
CORNERS = torch.tensor([[0.0, 0], [15, 0], [15, 15], [0, 15]])


class Model(torch.nn.Module):
    def forward(self, image, corners):
        matrix = geometry.get_perspective_transform(corners, CORNERS.expand_as(corners))
        return geometry.warp_perspective(image, matrix, (16, 16))


def inputs():
    return [
        (torch.rand(b, 3, h, w), CORNERS + 4 * torch.rand(b, 4, 2))
        for b, h, w in [(2, 24, 28), (3, 32, 22), (1, 20, 20)]
    ]
