from typing import Any

import torch

import exportsafe
from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, heads: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"ranked": heads["boxes"].sum(1) * heads["scores"]}


def after() -> torch.nn.Module:
    return exportsafe.dict_to_kwargs(Before())


class Plain(Before):
    def forward(self, heads: Any = None, **items: torch.Tensor) -> dict[str, torch.Tensor]:
        return super().forward(heads or items)


def inputs() -> list[tuple[dict[str, torch.Tensor]]]:
    return [({"boxes": torch.randn(5, 4), "scores": torch.rand(5)},) for _ in range(2)]


RECIPE = Recipe(Before, inputs, "missing a required argument: 'heads'", after=after, plain=Plain)
