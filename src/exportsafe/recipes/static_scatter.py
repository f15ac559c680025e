import torch

import exportsafe
from exportsafe.recipes import Recipe


class Before(torch.nn.Module):
    def forward(self, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        kept = boxes[scores > 0.5]
        return boxes.new_zeros(100, 4).index_copy_(0, torch.arange(kept.shape[0]), kept)


class After(torch.nn.Module):
    def forward(self, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        buffer, _count = exportsafe.compact(boxes, scores > 0.5, 100)
        return buffer


class Plain(torch.nn.Module):
    def forward(self, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        kept = boxes[scores > 0.5]
        torch._check(kept.shape[0] <= 100)
        return boxes.new_zeros(100, 4).index_put((torch.arange(kept.shape[0]),), kept)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(100, 4), scores) for scores in (torch.rand(100), torch.zeros(100), torch.ones(100))]


RECIPE = Recipe(Before, inputs, "Could not guard on data-dependent expression", after=After, plain=Plain)
