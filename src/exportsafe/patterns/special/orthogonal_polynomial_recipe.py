import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.special.chebyshev_polynomial_t(x.tanh()[:, None], torch.arange(5, device=x.device))


class Plain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cos(x.tanh().acos()[:, None] * torch.arange(5, device=x.device))


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(4),) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "No ONNX function found", plain=Plain)
