import torch
from torch.nn.attention.flex_attention import flex_attention

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> object:
        return flex_attention(query, key, value, lambda score, batch, head, i, j: score - 0.1 * (i - j).abs())


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [tuple(torch.randn(3, 1, 2, 6, 8)) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "No ONNX function found for <OpOverload(op='aten.sort', overload='stable')>")
