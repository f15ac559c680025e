"""Recognises a tensor that was computed from another by arithmetic with single numbers."""

from typing import Any

import torch

from exportsafe.patterns.indexing._shared.layout import origin

aten = torch.ops.aten
Step = tuple[str, Any]  # an ONNX operator, and its second operand
NEUTRAL = {"Mul": 1.0, "Div": 1.0, "Add": -0.0, "Sub": 0.0}
_OPERATORS: dict[Any, str] = {aten.mul: "Mul", aten.div: "Div", aten.add: "Add", aten.sub: "Sub"}
_LONGEST = 4


def peel(x: torch.Tensor) -> tuple[torch.Tensor, list[Step]]:
    """The tensor that `x` was computed from, and the steps that lead from it to `x`."""
    found: list[Step] = []
    while len(found) < _LONGEST and x.dtype in (torch.float32, torch.float64):
        op, args, kwargs = origin(x)
        name = _OPERATORS.get(getattr(op, "overloadpacket", None))
        if name is None or kwargs or len(args) != 2 or not isinstance(args[0], torch.Tensor):
            break
        source, number = args
        if source.dtype != x.dtype or getattr(number, "ndim", 0):
            break
        x, found = source, [(name, number), *found]
    return x, found
