"""A loop over a large layer leaves its branch, and still runs only when the branch is taken."""

import pytest
import support
import torch


class Decoder(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width)

    def unroll(self, x, steps):
        x, scale = self.layer(x).tanh(), x.abs().max()
        assert scale < 50
        while x.shape[1] < steps:
            x = torch.cat([x, self.layer(x[:, -1:]).tanh() * scale], 1)
        return x + scale

    def forward(self, x, steps, path):
        if path == 0:
            return self.unroll(x, steps), x.sum()
        if path == 1:
            first = self.unroll(x * 2, steps + 1)
            for _ in range(steps):
                first = self.layer(first).tanh()
            return first, first.sum()
        return x, x.mean()


def loops(graph):
    return sum(node.op_type == "Loop" for node in graph.proto.graph.node)


def call(length, steps, path, scale=1):
    return torch.randn(2, length, 256) * scale, torch.tensor(steps), torch.tensor(path)


def test_the_loops_are_in_the_main_graph():
    inputs = [call(2, 4, 0), call(1, 3, 1), call(3, 0, 0), call(3, 0, 1), call(2, 10**12, 2, scale=1000)]
    graph = support.round_trip(Decoder(256), inputs, ({1: "length"}, None, None), atol=1e-4)
    assert loops(graph) == graph.operators.count("Loop") == 3
    with pytest.raises(Exception, match=r"[Aa]ssert"):
        graph(*call(2, 3, 1, scale=1000))


def test_a_small_layer_stays_in_its_branch():
    example = torch.randn(2, 2, 8), torch.tensor(3), torch.tensor(0)
    assert loops(support.round_trip(Decoder(8), [example], ({1: "length"}, None, None))) == 0
