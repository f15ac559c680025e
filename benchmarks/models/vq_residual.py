"""Residual vector quantisation."""

import torch
import vector_quantize_pytorch

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN},)


def Model():
    return vector_quantize_pytorch.ResidualVQ(dim=8, num_quantizers=2, codebook_size=16)


def inputs():
    return [(torch.randn(b, n, 8),) for b, n in ((2, 5), (1, 9))]
