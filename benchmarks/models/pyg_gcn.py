"""A graph convolutional network, which adds self-loops and normalises by degree."""

import torch
import torch_geometric.nn

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN}, {1: DYN})


def Model():
    return torch_geometric.nn.GCN(4, 8, 2, 3)


def inputs():
    return [(torch.randn(n, 4), torch.randint(n, (2, e))) for n, e in ((6, 14), (11, 25), (3, 2))]
