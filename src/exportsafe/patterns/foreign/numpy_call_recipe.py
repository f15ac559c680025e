import numpy as np
import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, score: torch.Tensor) -> torch.Tensor:
        calibrated = np.interp(score.cpu().numpy(), [-1.0, 0.0, 2.0], [0.0, 0.3, 1.0])
        return torch.from_numpy(calibrated).float()


class Plain(torch.nn.Module):
    def forward(self, score: torch.Tensor) -> torch.Tensor:
        return 0.3 * (score + 1).relu() + 0.05 * score.relu() - 0.35 * (score - 2).relu()


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(4) * 2,) for _ in range(2)]


RECIPE = Recipe(Before, inputs, ".numpy() is not supported for tensor subclasses", plain=Plain)
