import torch

import exportsafe
from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.mean() > 0:
            return x.sqrt()
        return x.exp()


class After(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return exportsafe.cond(x.mean() > 0, lambda x: x.sqrt(), lambda x: x.exp(), (x,))


class Plain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.where(x.mean() > 0, x.sqrt(), x.exp())  # computes both sides


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(4),), (-torch.rand(4),)]


RECIPE = Recipe(
    Before,
    inputs,
    "Could not guard on data-dependent expression",
    after=After,
    plain=Plain,
    operators=("If",),
)
