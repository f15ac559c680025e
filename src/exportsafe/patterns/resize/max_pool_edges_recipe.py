import torch
from torch.nn import functional

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(scores, 2)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    masked = torch.full((1, 16, 4, 4), -torch.inf)
    return [(torch.rand(1, 16, 4, 4),), (masked,)]


RECIPE = Recipe(Before, inputs, "A window of -inf gives -3.4e38.", outcome="wrong")
