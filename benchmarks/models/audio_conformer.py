"""A Conformer on padded sequences."""

import torch
import torchaudio

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN})


def Model():
    return torchaudio.models.Conformer(8, 2, 16, 1, 3)


def inputs():
    return [(torch.randn(len(n), max(n), 8), torch.tensor(n)) for n in ([7, 4], [3, 11, 9], [5])]
