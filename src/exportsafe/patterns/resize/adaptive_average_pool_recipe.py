import torch
from torch.nn import functional

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.adaptive_avg_pool2d(features, 4)


class Plain(torch.nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        def means(length: int) -> torch.Tensor:
            pixels, cells = torch.arange(length), torch.arange(4)[:, None]
            inside = ((pixels + 1) * 4 > cells * length) & (pixels * 4 < (cells + 1) * length)
            return inside / inside.sum(1, keepdim=True)

        # For finite features only: the zero weights would spread a NaN.
        return means(features.shape[2]) @ features @ means(features.shape[3]).T


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(1, 2, n, n),) for n in (8, 12, 10)]


RECIPE = Recipe(
    Before,
    inputs,
    "The windows keep the example's size.",
    outcome="wrong",
    plain=Plain,
    dynamic_shapes=({2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},),
)
