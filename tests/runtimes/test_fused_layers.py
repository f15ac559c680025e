"""A decoder's block at opset 23, whose layers are single operators, in every target's runtime."""

import contextlib

import pytest
import support
import torch
import torch.nn.functional as F
from runtimes import table
from torch import nn

import exportsafe
from exportsafe.runtime.session import providers_for
from exportsafe.workflows.opening import open_session

SIZES = {1: "new"}, {0: "new"}, {2: "past"}, {2: "past"}, {0: "new", 1: "total"}


class Block(nn.Module):
    def __init__(self, is_written_out):
        super().__init__()
        self.is_written_out, self.weight = is_written_out, nn.Parameter(torch.rand(32))
        self.q, self.k, self.v = nn.Linear(32, 32), nn.Linear(32, 16), nn.Linear(32, 16)

    def forward(self, x, angles, keys, values, bias):
        def rotated(x):
            a, b = x.chunk(2, -1)
            return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)

        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight
        q, k, v = (layer(x).unflatten(2, (-1, 8)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        keys, values = torch.cat([keys, rotated(k)], 2), torch.cat([values, v], 2)
        q, k, v = rotated(q), keys.repeat_interleave(2, 1), values.repeat_interleave(2, 1)
        if self.is_written_out:
            y = (q @ k.mT * 0.3 + bias).softmax(-1) @ v
        else:
            y = F.scaled_dot_product_attention(q, k, v, bias)
        return y.transpose(1, 2).flatten(2) + x, keys, values


def call(new, past):
    bias = torch.full((new, past + new), -torch.inf).triu(past + 1)
    return torch.randn(2, new, 32), torch.randn(new, 4), *torch.randn(2, 2, 2, past, 8), bias


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_written_out", [False, True])
@pytest.mark.parametrize("target", [*table.TARGETS, "cpu"])
def test_the_block_is_right(target, is_written_out, tmp_path):
    torch.manual_seed(0)
    model, inputs, path = (
        Block(is_written_out).eval(),
        [call(3, 4), call(1, 6), call(2, 2)],
        tmp_path / "m.onnx",
    )
    inputs[2][-1][0] = torch.finfo(torch.float32).min
    exportsafe.export(
        model, inputs[0], path, dynamic_shapes=SIZES, target=target, opset_version=23, verbose=False
    )
    for runtime in table.TARGETS.get(target, {"": "openvino"}).values():  # the default file may go there too
        with contextlib.closing(open_session(path, providers_for(runtime, None), isolated=True)) as session:
            support.assert_matches(
                lambda *args: [*map(support.array, session.run(args))], model, inputs, 1e-3
            )
