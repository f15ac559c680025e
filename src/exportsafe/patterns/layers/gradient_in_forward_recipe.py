import torch
import torch.nn.functional as F

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            image = image.detach().requires_grad_()
            score = F.max_pool2d(image, 2).square().sum()
            return torch.autograd.grad(score, image)[0]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(1, 2, 4, 4),) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "We found a fake tensor in the exported program constant")
