import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, rows: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        return rows[keys.sort(stable=True).indices]


class Plain(torch.nn.Module):
    def forward(self, rows: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        unique_keys = keys * keys.shape[0] + torch.arange(keys.shape[0])
        return rows[unique_keys.sort().indices]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(6, 2), torch.randint(3, (6,))) for _ in range(2)]


RECIPE = Recipe(
    Before, inputs, "No ONNX function found for <OpOverload(op='aten.sort'", operators=("TopK",), plain=Plain
)
