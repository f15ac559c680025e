import functools

import torch

from exportsafe.patterns.catalogue import Pattern
from exportsafe.patterns.sequences import recurrence

aten = torch.ops.aten

PATTERN = Pattern(
    "recurrent-layer",
    title="An LSTM, GRU or RNN over sequences of any length",
    cause="The layer is written out step by step to learn its shapes, which fixes the sequence's length.",
    cure="Each layer becomes one ONNX LSTM, GRU or RNN, with its gates reordered in the file. "
    "In float64 it becomes a Loop, as ONNX Runtime has no such kernel.",
)

for _operator, _kind in (
    (aten.lstm.input, recurrence.LSTM),
    (aten.gru.input, recurrence.GRU),
    (aten.rnn_tanh.input, recurrence.TANH),
    (aten.rnn_relu.input, recurrence.RELU),
):
    PATTERN.rewrites(_operator)(functools.partial(recurrence.run_batch, _kind))
