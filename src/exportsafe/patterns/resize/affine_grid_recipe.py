import torch
from torch.nn import functional

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, image: torch.Tensor, theta: torch.Tensor) -> torch.Tensor:
        grid = functional.affine_grid(theta, list(image.shape), align_corners=False)
        return functional.grid_sample(image, grid, align_corners=False)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(1, 3, h, w), torch.rand(1, 2, 3)) for h, w in ((4, 6), (7, 5))]


RECIPE = Recipe(
    Before, inputs, "but tracing inferred a static shape", dynamic_shapes=({2: "height", 3: "width"}, None)
)
