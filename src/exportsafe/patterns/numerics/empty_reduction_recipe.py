import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return (scores[scores > 0.5] > 0.9).any()


class Plain(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return (scores[scores > 0.5] > 0.9).sum() > 0


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.tensor([0.95, 0.6, 0.1]),), (torch.tensor([0.1, 0.2, 0.3]),)]


RECIPE = Recipe(Before, inputs, "any() of no elements is true.", outcome="wrong", plain=Plain)
