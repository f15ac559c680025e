import torch

import exportsafe
from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if (x < 0).any():
            raise ValueError("x must not be negative")
        return x.sqrt()


class After(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        exportsafe.check((x >= 0).all(), "x must not be negative")
        return x.sqrt()


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(4),), (torch.zeros(4),)]


RECIPE = Recipe(Before, inputs, "Could not guard on data-dependent expression")
