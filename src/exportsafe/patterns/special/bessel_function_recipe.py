import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, concentration: torch.Tensor) -> torch.Tensor:
        return torch.special.i1e(concentration) / torch.special.i0e(concentration)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(4),), (torch.rand(4) * 100,)]


RECIPE = Recipe(Before, inputs, "No ONNX function found")
