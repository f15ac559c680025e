import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, packed: torch.Tensor) -> torch.Tensor:
        return (packed << 4).float()


class Plain(torch.nn.Module):
    def forward(self, packed: torch.Tensor) -> torch.Tensor:
        return (packed * 16).float()


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.arange(start, start + 12, dtype=torch.uint8),) for start in (0, 200)]


RECIPE = Recipe(Before, inputs, "Bytes from 128 on come out negative.", outcome="wrong", plain=Plain)
