"""Passes on the ONNX graph that hold on any runtime, conversion between opsets, and saving."""

from exportsafe.graph.opsets import OLDEST_REWRITTEN_OPSET, check_opset, set_opset
from exportsafe.graph.optimizer import optimize
from exportsafe.graph.saving import check_destination, save
from exportsafe.graph.validity import OpsetError

__all__ = [
    "OLDEST_REWRITTEN_OPSET",
    "OpsetError",
    "check_destination",
    "check_opset",
    "optimize",
    "save",
    "set_opset",
]
