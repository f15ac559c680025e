"""Nested tensors with the jagged layout."""

import pytest
import torch
import torch.nn.functional as F
from support import export, round_trip
from torch import nn

from exportsafe import ExportError

PACKED = ({0: "tokens"}, {0: "offsets"})


def batches(*offsets):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(ends[-1], 4, generator=generator), torch.tensor(ends)) for ends in offsets]


def dense(results):
    return [x.values() if isinstance(x, torch.Tensor) and x.is_nested else x for x in results]


class Layers(nn.Module):
    def __init__(self, run):
        super().__init__()
        torch.manual_seed(0)
        self.qkv, self.norm, self.table = nn.Linear(4, 12), nn.LayerNorm(4), nn.Embedding(2, 3)
        self.feed = nn.Sequential(
            nn.RMSNorm(4), nn.Linear(4, 4), nn.GELU(), nn.Dropout(), nn.ReLU(inplace=True)
        )
        self.run = run
        self.eval()

    def forward(self, values, offsets):
        return dense(self.run(self, torch.nested.nested_tensor_from_jagged(values, offsets)))


def pointwise(model, x):
    y = model.feed(model.norm(x)) + 2 * x
    y -= x.mean(1, keepdim=True)
    chosen = torch.where(x > 0, y, -x), x.masked_fill(x < 0, 1), model.table((x > 0).long()), x.double()
    return y, *chosen, model.norm.weight * x, 1 / x.exp(), x @ model.qkv.weight.T, x.offsets(), x.size(0)


def reductions(model, x):
    along = x.sum(1), x.amax(1, keepdim=True), *x.min(dim=1), x.argmax(1)
    across = x.sum(-1), *x.max(2), x.sum((0, 1)), x.mean(), x.transpose(1, 2).sum(1)
    return *along, *across, x.to_padded_tensor(0.0), x.softmax(-1), F.softmax(x, dim=1).to_padded_tensor(0.0)


def views(model, x):
    batch, length, _ = x.shape
    heads = x.view(batch, length, 2, 2)
    joined = torch.cat([x, x], -1), torch.stack([x, x], 2), *x.split([1, 3], 2), x.unsqueeze(-1).squeeze(-1)
    picked = x[0], x[-1], x[..., :2], x.select(2, 1), torch.cat([row.sum(0) for row in x.unbind()])
    padded = (
        heads.transpose(1, 2).to_padded_tensor(-1.0, (batch, 2, 3, 2)),
        torch.nested.to_padded_tensor(x, 2),
    )
    return heads.flatten(2), heads.permute(0, 1, 3, 2), x.transpose(1, 2) @ x, *joined, *picked, *padded


def attention(model, x):
    q, k, v = (part.unflatten(-1, [2, 2]).transpose(1, 2) for part in model.qkv(x).chunk(3, dim=-1))
    q, k, v = (part.transpose(1, 2).contiguous().transpose(1, 2) for part in (q, k, v))
    y = F.scaled_dot_product_attention(q, k, v, scale=0.3).transpose(1, 2).flatten(-2)
    return y, y.to_padded_tensor(0.0)


def branch(model, x):
    if x.values().sum() > 0:
        x = model.feed(x)
    return [x]


@pytest.mark.parametrize("run", [pointwise, reductions, views, attention, branch])
def test_operators_with_run_time_offsets(run):
    offsets = [0, 2, 5, 9], [0, 1], [0, 4, 5, 12, 14], *[[0, 3, 3, 4]] * (run is not attention)
    graph = round_trip(Layers(run), batches(*offsets), PACKED)
    assert "jagged-tensor" in graph.applied


def test_ways_to_make_one():
    def run(x, lengths):
        rows = [row[:length] for row, length in zip(x, lengths, strict=True)]
        made = (
            torch.nested.nested_tensor(rows, layout=torch.jagged),
            torch.nested.as_nested_tensor([x[0], x[0, :1]], dtype=torch.float64, layout=torch.jagged),
            torch.nested.as_nested_tensor(x, layout=torch.jagged),
            torch.nested.nested_tensor_from_jagged(torch.cat(rows), lengths=lengths),
            torch.nested.narrow(x, 1, 0, lengths, layout=torch.jagged).contiguous(),
        )
        return [(nested.to_padded_tensor(0.0), nested.offsets()) for nested in made]

    torch.manual_seed(0)
    inputs = [(torch.randn(len(n), 4, 2), torch.tensor(n)) for n in ([2, 4, 1], [3, 1], [4, 4, 2])]
    round_trip(run, inputs, ({0: "batch"}, {0: "batch"}))


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (lambda model, x: [x.cumsum(1)], r"cumsum\(\) of a nested tensor"),
        (lambda model, x: [x.values() / x.shape[1]], "ragged size"),
        (lambda model, x: [x.chunk(2, 0)[0]], "batch axis"),
        (lambda model, x: [torch.nested.nested_tensor([x.values()])], "layout=torch.jagged"),
    ],
)
def test_the_rest_is_refused_at_its_line(run, cause):
    with pytest.raises(ExportError, match=cause) as raised:
        export(Layers(run), batches([0, 2, 5])[0], PACKED)
    assert "lambda model" in raised.value.location.source and raised.value.pattern == "jagged-tensor"
