import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.logaddexp(a, b)


class Plain(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.stack([a, b]).logsumexp(0)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(4), torch.randn(4)), (torch.randn(4) - 200, torch.randn(4) - 200)]


RECIPE = Recipe(Before, inputs, "Log-probabilities near -200 merge to -inf.", outcome="wrong", plain=Plain)
