import torch

from exportsafe import Recipe


class Before(torch.nn.Module):
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return frames * torch.hamming_window(frames.shape[1], periodic=False, device=frames.device)


class Plain(torch.nn.Module):
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        turn = torch.arange(frames.shape[1], device=frames.device) / (frames.shape[1] - 1)
        return frames * (0.54 - 0.46 * torch.cos(2 * torch.pi * turn))


def inputs() -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(2, n),) for n in (16, 9)]


RECIPE = Recipe(
    Before, inputs, "but tracing inferred a static shape", plain=Plain, dynamic_shapes=({1: "samples"},)
)
