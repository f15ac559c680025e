import torch
from torch.nn import functional

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return functional.pad(signal, (-3, 2), mode="reflect")


class Plain(torch.nn.Module):
    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return functional.pad(signal, (0, 2), mode="reflect")[..., 3:]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(1, 2, 5),)]


RECIPE = Recipe(Before, inputs, "Pad reflect: post-pad (2) exceeds maximum allowed", plain=Plain)
