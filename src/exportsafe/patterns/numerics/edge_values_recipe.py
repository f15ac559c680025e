import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.atan2(y, x)


class Plain(torch.nn.Module):
    def forward(self, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.where((y == 0) & (x < 0), torch.pi, torch.atan2(y, x))


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(3), torch.randn(3)), (torch.tensor([0.0, 1.0, 0.0]), torch.tensor([-1.0, 0.0, 2.0]))]


RECIPE = Recipe(Before, inputs, "The angle of (-1, 0) is -pi instead of pi.", outcome="wrong", plain=Plain)
