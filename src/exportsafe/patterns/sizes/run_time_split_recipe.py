import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([piece.softmax(0) for piece in x.split(4)])


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(length),) for length in (10, 14, 3)]


RECIPE = Recipe(
    Before,
    inputs,
    "A longer input is cut short after as many pieces as the example had.",
    outcome="wrong",
    dynamic_shapes=({0: torch.export.Dim.AUTO},),
)
