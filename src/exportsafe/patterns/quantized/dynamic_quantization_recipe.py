import torch
from torch.ao import quantization

from exportsafe import Recipe


def before() -> torch.nn.Module:
    return quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(8, 4)))


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(2, 8) * spread,) for spread in (1, 10)]


RECIPE = Recipe(
    before,
    inputs,
    "LinearPackedParamsBase (of Python compilation unit at: 0) does not have a field with name",
    operators=("MatMulInteger",),
)
