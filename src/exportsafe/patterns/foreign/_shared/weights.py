"""Tells the model's own sparse tensors, whose entries are known, from those that are traced as dense."""

import torch
from torch import Tensor

from exportsafe.tracing.core.tensors import Traced, value_of


def is_sparse_weight(x: Tensor) -> bool:
    """False too once the model has written to it."""
    return not isinstance(x, Traced) and x.layout != torch.strided and value_of(x).id < 0
