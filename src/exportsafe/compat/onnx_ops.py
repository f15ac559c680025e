"""The operators behind `torch.onnx.ops`."""

from __future__ import annotations

from typing import Any

import torch
from torch.onnx.ops import _symbolic_impl

SYMBOLIC = (torch.ops.onnx_symbolic._symbolic.default, torch.ops.onnx_symbolic._symbolic_multi_out.default)
ATTENTION = torch.ops.onnx.Attention.opset23
ROTARY_EMBEDDING = torch.ops.onnx.RotaryEmbedding.opset23


def symbolic_attributes(options: dict[str, Any]) -> dict[str, Any]:
    """The node's attributes, from the keyword arguments of one of `SYMBOLIC`."""
    encoded = {name: value for name, value in options.items() if name.startswith("attr_")}
    return _symbolic_impl.EncodedAttrs(**encoded).to_dict()


def symbolic_metadata(options: dict[str, Any]) -> dict[str, str]:
    keys, values = (options.get(f"metadata_props_{part}", ()) for part in ("keys", "values"))
    return dict(zip(keys, values, strict=True))
