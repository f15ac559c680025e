import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.linalg._shared import stacks
from exportsafe.rules import Pattern, while_loop

PATTERN = Pattern(
    "matrix-function",
    title="matrix_exp",
    cause="ONNX has no matrix exponential.",
    cure="Each matrix is halved until a short Taylor series is exact, and a Loop squares the result back.",
)


@PATTERN.rewrites("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    stack = stacks.stacked(a.float() if a.element_size() == 2 and a.is_floating_point() else a, square=True)
    norm = stacks.largest(stack.abs().sum(1, keepdim=True), 2)
    halvings = torch.where(norm.isfinite(), (norm.log() / math.log(2) + 2).ceil().clamp(min=0), 0.0)
    small, one = stack * torch.pow(0.5, halvings), stacks.identity(stack, *stack.shape[1:])
    degree = 12 if a.dtype == torch.float64 else 8  # enough for a norm of 1/4
    series = one + small / degree
    for term in range(degree - 1, 0, -1):
        series = one + small @ series / term

    def square(left: Tensor, x: Tensor) -> tuple[Any, ...]:
        return left - 1, torch.where(left > 0, x @ x, x)

    return stacks.like(while_loop(lambda left, _: (left > 0).any(), square, (halvings, series))[1], a)
