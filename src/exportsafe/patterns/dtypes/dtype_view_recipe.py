import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x.view(torch.int32) >> 23) & 0xFF


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(4),), (torch.tensor([-0.0, 1e-40, 8.0, torch.inf]),)]


RECIPE = Recipe(Before, inputs, "No ONNX function found for <OpOverload(op='aten.view', overload='dtype')")
