"""A graph's inputs and outputs are plain tensors."""

from typing import Any

import torch

from exportsafe.capture.foreign.jagged.tensor import PATTERN, Jagged
from exportsafe.errors import ExportError, Location
from exportsafe.structure.nodes import reachable

_CURES = {
    "takes": "pass its .values() and .offsets(), and call torch.nested.nested_tensor_from_jagged in forward",
    "returns": "return its .values() and .offsets(), or .to_padded_tensor(0)",
}


def refuse_nested(values: Any, verb: str, definition: Location | None) -> None:
    if any(isinstance(x, (Jagged, torch.Tensor)) and x.is_nested for x in reachable(values)):
        raise ExportError(f"the model {verb} a nested tensor", _CURES[verb], PATTERN, definition)
