import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 6, proj_size=2)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.lstm(frames)[0]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(3, 2, 3),) for _ in range(2)]


RECIPE = Recipe(
    Before, inputs, "Input initial_c must have shape {1,2,2}. Actual:{1,2,6}", operators=("Loop",)
)
