"""Top-k pooling of a graph's nodes."""

import torch
import torch_geometric.nn

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN}, {1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch_geometric.nn.TopKPooling(4, 0.5)

    def forward(self, x, edges):
        return self.net(x, edges)[:2]


def inputs():
    return [(torch.randn(n, 4), torch.randint(n, (2, e))) for n, e in ((6, 14), (11, 25), (3, 2))]
