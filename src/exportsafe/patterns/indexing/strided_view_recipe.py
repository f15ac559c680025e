import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.T.as_strided((3, 2, 3), (1, 1, 4))


class Plain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.T.unfold(0, 2, 1).transpose(1, 2)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(3, 4),) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "The windows hold the wrong elements.", outcome="wrong", plain=Plain)
