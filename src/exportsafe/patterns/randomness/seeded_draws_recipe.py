import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        torch.manual_seed(7)
        projection, noise = torch.randn(4, 3), torch.rand(x.shape)
        return (x + noise.to(x.device)) @ projection.to(x.device)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(rows, 4),) for rows in (3, 70, 1)]


RECIPE = Recipe(
    Before,
    inputs,
    "The graph draws other numbers than eager.",
    outcome="wrong",
    dynamic_shapes=({0: "rows"},),
)
