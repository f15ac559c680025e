import torch
from torch.nn import functional

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, search: torch.Tensor, templates: torch.Tensor) -> torch.Tensor:
        batch = search.shape[0]
        return functional.conv2d(search.flatten(0, 1)[None], templates, groups=batch)[0]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(n, 4, 8, 8), torch.rand(n, 4, 3, 3)) for n in (2, 3)]


RECIPE = Recipe(Before, inputs, "Unsupported attribute type", dynamic_shapes=({0: "batch"}, {0: "batch"}))
