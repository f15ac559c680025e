"""A nested tensor cannot be an input, a constant or an output of the graph."""

import pytest
import torch
from support import export

from exportsafe import ExportError

PARTS = torch.ones(5, 2), torch.tensor([0, 2, 5])


def test_a_nested_input_is_refused():
    nested = torch.nested.nested_tensor_from_jagged(*PARTS)
    with pytest.raises(ExportError, match=r"takes a nested tensor; pass its \.values\(\)"):
        export(lambda x: x.sum(1), (nested,), ({0: "batch"},))


def test_a_nested_constant_is_refused():
    nested = torch.nested.nested_tensor_from_jagged(*PARTS)
    with pytest.raises(ExportError, match="made outside the model's forward"):
        export(lambda x: (nested * x).sum(1), (torch.ones(2),))


def test_a_nested_output_is_refused():
    with pytest.raises(ExportError, match=r"returns a nested tensor; return its \.values\(\)"):
        export(lambda *parts: {"y": torch.nested.nested_tensor_from_jagged(*parts).relu()}, PARTS)
