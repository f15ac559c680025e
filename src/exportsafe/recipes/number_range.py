import torch

from exportsafe.recipes import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x[:, None] > torch.arange(1, 1.3, 0.1)).sum(0)


class Plain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x[:, None] > 1 + 0.1 * torch.arange(4)).sum(0)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(20) * 2,) for _ in range(2)]


RECIPE = Recipe(
    Before, inputs, "There are three thresholds, where torch has four.", outcome="wrong", plain=Plain
)
