import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.div(ids, 250_002, rounding_mode="floor")


class Plain(torch.nn.Module):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return ids // 250_002


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.tensor([5, 300_000]),), (torch.tensor([250_002 * 100 - 1, 250_002 * 200 - 1]),)]


RECIPE = Recipe(Before, inputs, "Large ids land in the next bucket.", outcome="wrong", plain=Plain)
