import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, weights: torch.Tensor) -> torch.Tensor:
        return torch.multinomial(weights, 16, replacement=False).sort().values


class Plain(torch.nn.Module):
    def forward(self, weights: torch.Tensor) -> torch.Tensor:
        return (weights / -torch.rand_like(weights).log()).topk(16).indices.sort().values


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(2, 16) + 0.1,) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "Items are drawn more than once.", outcome="wrong", plain=Plain)
