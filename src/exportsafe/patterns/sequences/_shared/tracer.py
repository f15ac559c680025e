"""What only this family asks of the tracer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import build_tensor, computed_list
from exportsafe.tracing.control.segments import length_of
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.lists import item_at


def lengths_of(sequences: Sequence[Any]) -> Tensor:
    """The first size of each tensor in a list of run-time length."""
    sizes = computed_list(length_of(sequences), lambda i: item_at(sequences, i).shape[0])
    return build_tensor(sizes, torch.int64)


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python code of the model, with its branches and loops traced."""
    return current().frontend.convert(function)
