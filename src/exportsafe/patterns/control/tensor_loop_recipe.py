import torch

import exportsafe
from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        while x.max() > 1:
            x = x / 2
        return x


class After(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return exportsafe.while_loop(lambda x: x.max() > 1, lambda x: (x / 2,), (x,))[0]


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.rand(4) * top,) for top in (9.0, 0.5, 300.0)]


RECIPE = Recipe(
    Before, inputs, "Could not guard on data-dependent expression", after=After, operators=("Loop",)
)
