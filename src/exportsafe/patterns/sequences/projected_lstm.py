from collections.abc import Sequence
from typing import Any

import torch

from exportsafe.patterns.sequences._shared import recurrence
from exportsafe.rules import Pattern, Tier, decline

PATTERN = Pattern(
    "projected-lstm",
    title="An LSTM with proj_size",
    cause="ONNX's LSTM has no projection, but is emitted all the same, with weights of the wrong shape.",
    cure="The steps become a Loop. The inputs of all steps meet their weights at once, before it.",
)


@PATTERN.rewrites("lstm.input", priority=Tier.SPECIAL)
def lstm(x: torch.Tensor, states: Sequence[torch.Tensor], *options: Any) -> Any:
    parameters, has_biases, layers, _, _, bidirectional, _ = options
    if len(parameters) <= (2 + 2 * has_biases) * layers * (1 + bidirectional):
        return decline("it has no projection")
    return recurrence.run_batch(recurrence.LSTM, x, states, *options)
