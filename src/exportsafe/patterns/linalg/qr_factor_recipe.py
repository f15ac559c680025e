import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, basis: torch.Tensor) -> torch.Tensor:
        return torch.linalg.qr(basis).Q


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(5, 3),) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "No ONNX function found for <OpOverload(op='aten.linalg_qr'")
