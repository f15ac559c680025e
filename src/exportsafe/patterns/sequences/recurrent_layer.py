from typing import Any

import torch
import torch.nn.functional as F

from exportsafe.patterns.sequences._shared import recurrence
from exportsafe.rules import Pattern, check, operator_name

PATTERN = Pattern(
    "recurrent-layer",
    title="An LSTM, GRU or RNN over sequences of any length",
    cause="The layer is written out step by step to learn its shapes, which fixes the sequence's length.",
    cure="Each layer becomes one ONNX LSTM, GRU or RNN, with its gates reordered in the file. "
    "In float64 it becomes a Loop, as ONNX Runtime has no such kernel.",
)


@PATTERN.rewrites("lstm_cell gru_cell")
def cell(x: torch.Tensor, states: Any, *weights: Any) -> Any:
    """torch's own form writes each gate back into a shared tensor, which a graph can only copy."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    kind = recurrence.KINDS[operator_name().removesuffix("_cell")]
    old = states if kind is recurrence.LSTM else [states]
    check(x.shape[0] == old[0].shape[0], "RuntimeError: Input batch size doesn't match hidden batch size")
    new = kind.step(F.linear(x, input_weight, input_bias), F.linear(old[0], hidden_weight, hidden_bias), old)
    return new if kind is recurrence.LSTM else new[0]


@PATTERN.rewrites("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def layers(x: torch.Tensor, states: Any, *options: Any) -> Any:
    return recurrence.run_batch(recurrence.KINDS[operator_name()], x, states, *options)
