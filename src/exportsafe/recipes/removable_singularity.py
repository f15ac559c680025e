import torch

from exportsafe.recipes import Recipe


class Before(torch.nn.Module):
    def forward(self, target: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        return torch.xlogy(target, predicted)


class Plain(torch.nn.Module):
    def forward(self, target: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        return torch.where((target == 0) & ~predicted.isnan(), 0.0, target * predicted.log())


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(2), torch.rand(2)), (torch.zeros(2), torch.tensor([0.0, torch.nan]))]


RECIPE = Recipe(Before, inputs, "A NaN beside a zero weight disappears.", outcome="wrong", plain=Plain)
