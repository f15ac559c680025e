import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, covariance: torch.Tensor) -> torch.Tensor:
        return covariance.logdet()


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.eye(12) * variance,) for variance in (2.0, 1e-5)]


RECIPE = Recipe(
    Before, inputs, "A determinant beyond float32's range gives an infinite logarithm.", outcome="wrong"
)
