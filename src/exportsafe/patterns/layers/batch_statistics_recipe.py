import torch
import torch.nn.functional as F

from exportsafe import Recipe


class Before(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = torch.nn.Buffer(torch.zeros(3))
        self.var = torch.nn.Buffer(torch.ones(3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, self.mean, self.var, training=True, momentum=0.0)


class Plain(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = torch.nn.Buffer(torch.zeros(3))
        self.var = torch.nn.Buffer(torch.ones(3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, None, None, training=True)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(8, 3) * 2 + 1,) for _ in range(2)]


RECIPE = Recipe(
    Before, inputs, "The running statistics are used in place of the batch's.", outcome="wrong", plain=Plain
)
