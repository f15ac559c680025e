import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = torch.nn.RNN(3, 4, batch_first=True)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.rnn(frames)[0]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(2, time, 3),) for time in (3, 9, 1)]


RECIPE = Recipe(
    Before,
    inputs,
    "but tracing inferred a static shape of 3",
    dynamic_shapes=({1: "time"},),
    operators=("RNN",),
)
