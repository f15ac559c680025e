import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, p: torch.Tensor) -> torch.Tensor:
        return -(p * torch.log(p + 1e-8)).sum(-1)


class Plain(torch.nn.Module):
    def forward(self, p: torch.Tensor) -> torch.Tensor:
        return -(p * torch.log(p.clamp(min=1e-8))).sum(-1)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(3, 4).softmax(-1),), (torch.eye(4)[:3],)]


RECIPE = Recipe(
    Before, inputs, "The epsilon is gone, so a probability of 0 gives NaN.", outcome="wrong", plain=Plain
)
