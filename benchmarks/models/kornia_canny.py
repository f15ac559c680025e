"""Canny edges, with hysteresis that loops until nothing changes."""

import kornia
import torch

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN},)


def Model():
    return kornia.filters.Canny()


def inputs():
    return [(torch.rand(b, 3, h, w),) for b, h, w in ((2, 20, 24), (1, 31, 17))]
