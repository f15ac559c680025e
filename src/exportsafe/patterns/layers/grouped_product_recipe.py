import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.experts = torch.nn.Parameter(torch.randn(3, 8, 8))

    def forward(self, tokens: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        return torch._grouped_mm(tokens, self.experts, offs=counts.cumsum(0, dtype=torch.int32))


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(6, 8), torch.tensor(counts)) for counts in ([1, 3, 2], [0, 6, 0])]


RECIPE = Recipe(Before, inputs, "Expected inputs of BF16 type", operators=("Split", "Gemm"))
