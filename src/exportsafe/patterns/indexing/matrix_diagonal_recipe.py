import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.diagonal(dim1=1, dim2=2)


class Plain(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        steps = torch.arange(scores.shape[1])
        return scores[:, steps, steps]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    causal = torch.full((3, 3), -torch.inf).triu(1)
    return [(torch.randn(2, 3, 3),), (torch.randn(2, 3, 3) + causal,)]


RECIPE = Recipe(Before, inputs, "An infinity off the diagonal gives NaN.", outcome="wrong", plain=Plain)
