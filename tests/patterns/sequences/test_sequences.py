"""Recurrent layers, packed sequences and padding."""

import pytest
import torch
from support import export, round_trip
from torch import nn
from torch.nn.utils import rnn

KINDS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *args, **options: nn.RNN(*args, nonlinearity="relu", **options),
    "projected": lambda *args, **options: nn.LSTM(*args, proj_size=2, **options),
}
FUSED = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN", "relu": "RNN", "projected": "Loop"}


class Layers(nn.Module):
    def __init__(self, kind, run):
        super().__init__()
        torch.manual_seed(0)
        self.deep = KINDS[kind](3, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.bare = KINDS[kind](3, 4, bias=False)
        self.run = run
        self.eval()

    def forward(self, x, other):
        return self.run(self, x, other)


def states_for(layer, seed):
    """Initial states that differ in every row, from a (batch, 4) tensor."""
    rows = layer.num_layers * (1 + layer.bidirectional)
    state = torch.stack([seed * (row + 1) for row in range(rows)])
    return (state[..., : layer.proj_size or 4], -state) if isinstance(layer, nn.LSTM) else state


def padded_batches(model, x, seed):
    return model.deep(x, states_for(model.deep, seed)), model.bare(x.transpose(0, 1))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [*((kind, torch.float32) for kind in KINDS), ("gru", torch.float64), ("relu", torch.float64)],
)
def test_layers_at_any_size(kind, dtype):
    model, sizes = Layers(kind, padded_batches).to(dtype), ((2, 5), (3, 9), (1, 1), (0, 2))
    inputs = [(torch.randn(b, t, 3, dtype=dtype), torch.randn(b, 4, dtype=dtype)) for b, t in sizes]
    exact = {"atol": 1e-12, "rtol": 1e-10} if dtype == torch.float64 else {}
    graph = round_trip(model, inputs, ({0: "batch", 1: "time"}, {0: "batch"}), **exact)
    assert ("Loop" if exact else FUSED[kind]) in graph.operators


def test_weights_are_reordered_in_the_file():
    model = Layers("lstm", lambda model, x, y: (model.deep(x)[0], model.deep(y)[0]))
    graph = round_trip(model, [(torch.randn(t, 3), torch.randn(2, 3)) for t in (4, 1)], ({0: "time"}, None))
    stored = {tensor.name for tensor in graph.proto.graph.initializer}
    operands = [name for node in graph.proto.graph.node if node.op_type == "LSTM" for name in node.input[1:4]]
    assert len(operands) == 12 and len(set(operands)) == 6 and set(operands) <= stored


def test_weights_that_depend_on_an_input():
    def run(x, w):
        return torch.gru(x, x.new_ones(1, x.shape[1], 2), [w, w[:, :2]], False, 1, 0.0, False, False, False)

    round_trip(run, [(torch.randn(t, 2, 3), torch.randn(6, 3)) for t in (4, 2)], ({0: "time"}, None))


def packed_batches(model, x, lengths):
    packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    y, state = model.deep(packed, states_for(model.deep, x[:, 0, :1].expand(-1, 4)))
    z, other = model.bare(packed._replace(data=packed.data * 2))
    return (
        rnn.pad_packed_sequence(y, batch_first=True, padding_value=-3.0, total_length=x.shape[1]),
        rnn.pad_packed_sequence(z),
        y.data.sum(0),
        y.batch_sizes,
        state,
        other,
    )


def ragged(lengths, time):
    x = torch.randn(len(lengths), time, 3)
    x[torch.arange(time) >= torch.tensor(lengths)[:, None]] = torch.nan
    return x, torch.tensor(lengths)


@pytest.mark.parametrize("kind", KINDS)
def test_packed_layers_ignore_the_padding(kind):
    inputs = [ragged([2, 5], 5), ragged([1, 6, 3, 6], 8), ragged([1], 1)]
    graph = round_trip(Layers(kind, packed_batches), inputs, ({0: "batch", 1: "time"}, {0: "batch"}))
    assert FUSED[kind] in graph.operators


def test_packing_rejects_what_torch_rejects():
    def run(x, lengths):
        return rnn.pack_padded_sequence(x, lengths).data

    graph = round_trip(run, [(torch.randint(9, (4, 2)), torch.tensor(n)) for n in ([4, 2], [3, 3])])
    for lengths, message in (([2, 4], "sorted"), ([2, 0], "greater than 0"), ([5, 1], "exceeds")):
        with pytest.raises(Exception, match=message):
            graph(torch.randint(9, (4, 2)), torch.tensor(lengths))


def test_packed_data_is_not_gathered_unless_it_is_read():
    def run(model, x, lengths):
        return rnn.pad_packed_sequence(model.bare(rnn.pack_padded_sequence(x, lengths, True))[0])

    assert "NonZero" not in export(Layers("gru", run), ragged([3, 2], 4)).operators


def test_a_packed_sequence_built_by_hand():
    def run(data, batch_sizes):
        return rnn.pad_packed_sequence(rnn.PackedSequence(data, batch_sizes), padding_value=7)

    inputs = [(torch.randint(5, (sum(n), 2, 2)), torch.tensor(n)) for n in ([3, 2, 1], [2, 2], [1])]
    round_trip(run, inputs, ({0: "rows"}, {0: "time"}))


def test_padding_a_fixed_list():
    def run(a, b):
        packed = rnn.pack_sequence([a + 1, torch.cat([b, a, a])], enforce_sorted=False)
        return (
            rnn.pad_sequence([a, b, a[:1].double()], padding_value=-1.5),
            rnn.pad_sequence([a.long(), b.long()], batch_first=True, padding_side="left"),
            packed.data,
            rnn.unpack_sequence(packed),
        )

    inputs = [(torch.randn(n, 2) * 5, torch.randn(m, 2) * 5) for n, m in ((3, 5), (4, 1), (1, 0))]
    round_trip(run, inputs, ({0: "n"}, {0: "m"}))


def test_padding_a_list_of_any_length():
    def run(x, lengths):
        pieces = [x[:n] * n for n in lengths.tolist()]
        return (
            rnn.pad_sequence(pieces, padding_value=9.0),
            rnn.pad_sequence([x, *pieces], batch_first=True, padding_side="left"),
            rnn.pack_sequence([torch.cat([piece, x[:1]]) for piece in pieces], enforce_sorted=False).data,
        )

    inputs = [(torch.randn(5, 2), torch.tensor(n)) for n in ([2, 4], [5, 0, 1], [0])]
    round_trip(run, inputs, (None, {0: "count"}))


def test_cells():
    class Cells(nn.Module):
        def __init__(self):
            super().__init__()
            relu = nn.RNNCell(3, 3, nonlinearity="relu")
            self.cells = nn.ModuleList([nn.GRUCell(3, 3), nn.RNNCell(3, 3, bias=False), relu])
            self.lstm = nn.LSTMCell(3, 3)

        def forward(self, x):
            results = [(cell(x), cell(x, -x), cell(x.sum(0))) for cell in self.cells]
            return results, self.lstm(x, (-x, x)), self.lstm(x.sum(0))

    round_trip(Cells().eval(), [(torch.randn(n, 3),) for n in (2, 5, 1, 0)], ({0: "batch"},))
