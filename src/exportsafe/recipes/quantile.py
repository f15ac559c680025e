import torch

from exportsafe.recipes import Recipe


class Before(torch.nn.Module):
    def forward(self, depth: torch.Tensor) -> torch.Tensor:
        return depth.nanquantile(0.5, dim=1)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    depth = torch.rand(4, 9)
    return [(depth,), (depth.where(depth > 0.4, torch.nan),)]


RECIPE = Recipe(Before, inputs, "With NaN among the values, another value is returned.", outcome="wrong")
