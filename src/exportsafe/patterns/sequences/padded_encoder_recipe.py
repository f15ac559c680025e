import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 1)

    def forward(self, x: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        return self.encoder(x, src_key_padding_mask=padding)


def inputs() -> list[tuple[torch.Tensor, ...]]:
    masks = ([[0, 0, 1], [0, 0, 0]], [[0, 1, 1], [0, 0, 1]], [[1, 0, 0], [0, 0, 1]])
    return [(torch.randn(2, 3, 8), torch.tensor(mask).bool()) for mask in masks]


RECIPE = Recipe(Before, inputs, "The padded positions are not zero.", outcome="wrong")
