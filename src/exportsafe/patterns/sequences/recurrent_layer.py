import functools
from typing import Any

import torch
import torch.nn.functional as F

from exportsafe.patterns.sequences._shared import recurrence
from exportsafe.rules import Pattern
from exportsafe.tracing import check

aten = torch.ops.aten

PATTERN = Pattern(
    "recurrent-layer",
    title="An LSTM, GRU or RNN over sequences of any length",
    cause="The layer is written out step by step to learn its shapes, which fixes the sequence's length.",
    cure="Each layer becomes one ONNX LSTM, GRU or RNN, with its gates reordered in the file. "
    "In float64 it becomes a Loop, as ONNX Runtime has no such kernel.",
)


def _cell(kind: recurrence.Kind, x: torch.Tensor, states: Any, *weights: Any) -> Any:
    """torch's own form writes each gate back into a shared tensor, which a graph can only copy."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    old = states if kind is recurrence.LSTM else [states]
    check(x.shape[0] == old[0].shape[0], "RuntimeError: Input batch size doesn't match hidden batch size")
    new = kind.step(F.linear(x, input_weight, input_bias), F.linear(old[0], hidden_weight, hidden_bias), old)
    return new if kind is recurrence.LSTM else new[0]


PATTERN.rewrites(aten.lstm_cell.default)(functools.partial(_cell, recurrence.LSTM))
PATTERN.rewrites(aten.gru_cell.default)(functools.partial(_cell, recurrence.GRU))
for _operator, _kind in (
    (aten.lstm.input, recurrence.LSTM),
    (aten.gru.input, recurrence.GRU),
    (aten.rnn_tanh.input, recurrence.TANH),
    (aten.rnn_relu.input, recurrence.RELU),
):
    PATTERN.rewrites(_operator)(functools.partial(recurrence.run_batch, _kind))
