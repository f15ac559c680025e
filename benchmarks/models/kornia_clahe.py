"""Contrast-limited adaptive histogram equalisation."""

import kornia
import torch

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = None


class Model(torch.nn.Module):
    def forward(self, image):
        return kornia.enhance.equalize_clahe(image, grid_size=(2, 2))


def inputs():
    return [(torch.rand(b, 3, h, w),) for b, h, w in ((1, 16, 16), (1, 16, 16))]
