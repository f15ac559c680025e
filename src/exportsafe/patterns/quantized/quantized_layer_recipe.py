import torch
from torch.ao import quantization

from exportsafe import Recipe


def before() -> torch.nn.Module:
    model = quantization.QuantWrapper(torch.nn.Conv2d(3, 4, 3, bias=False)).eval()
    model.qconfig = quantization.default_qconfig  # type: ignore[assignment]
    observed = quantization.prepare(model)
    observed(torch.randn(8, 3, 4, 4))
    return quantization.convert(observed)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(batch, 3, 4, 4) / 2,) for batch in (2, 1)]


RECIPE = Recipe(
    before,
    inputs,
    "Conv2dPackedParamsBase (of Python compilation unit at: 0) does not have a field with name",
    dynamic_shapes=({0: "batch"},),
    operators=("DequantizeLinear", "Conv", "QuantizeLinear"),
)
