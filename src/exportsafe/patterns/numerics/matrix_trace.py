import torch

from exportsafe.rules import Pattern

PATTERN = Pattern(
    "matrix-trace",
    title="The trace of a matrix that holds infinities",
    cause="The diagonal is picked out by multiplying with a mask, which turns any infinity into NaN.",
    cure="The diagonal is gathered.",
)


@PATTERN.rewrites("trace")
def trace(x: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(torch.sym_min(*x.shape), device=x.device)
    return x.flatten()[steps * (x.shape[1] + 1)].sum()
