import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import Pattern, Tier, called_operator, constant_value, decline, operator_name

PATTERN = Pattern(
    "exact-optimizer",
    title="A tiny epsilon, or a factor close to 1",
    cause="The stock optimizer deletes x + 1e-8 and x * (1 - 1e-6) as idle, so log(p + 1e-8) becomes log(p).",
    cure="exportsafe's optimizer removes an operation only for exactly 0 or 1.",
)
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def _passes_for(neutral: int, operand: Any) -> bool:
    """The stock optimizer's own test."""
    if isinstance(operand, Tensor) and not operand.ndim and operand.dtype in (torch.float32, torch.float64):
        value = constant_value(operand)
        operand = None if value is None else float(value)
    return (
        isinstance(operand, float)
        and operand != neutral
        and math.isclose(operand, neutral, rel_tol=1e-5, abs_tol=1e-8)
    )


@PATTERN.rewrites(" ".join(f"{name}.Tensor" for name in _NEUTRAL), priority=Tier.IDIOM)
def keep(a: Any, b: Any, **options: Any) -> Any:
    """The graph layer keeps the operation anyway; accepting tells the user where it would have been lost."""
    name = operator_name()
    operands = (a, b) if name in ("add", "mul") else (b,)
    if not any(_passes_for(_NEUTRAL[name], operand) for operand in operands):
        return decline("no operand is a constant near 0 or 1")
    return called_operator()(a, b, **options)
