import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x.new_empty(0), x, x + 1], dim=1)


class Plain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, x + 1], dim=1)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(2, 3),) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "axis must be in [-rank, rank-1]", plain=Plain)
