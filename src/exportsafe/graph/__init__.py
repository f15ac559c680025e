"""Passes on the ONNX graph. `legalize` runs after `optimize` and `set_opset`, and `save` last."""

from exportsafe.graph.kernels import TARGETS
from exportsafe.graph.legalizer import Note, legalize, unsupported
from exportsafe.graph.opsets import OpsetError, check_opset, set_opset
from exportsafe.graph.optimizer import optimize
from exportsafe.graph.saving import check_destination, save

__all__ = [
    "TARGETS",
    "Note",
    "OpsetError",
    "check_destination",
    "check_opset",
    "legalize",
    "optimize",
    "save",
    "set_opset",
    "unsupported",
]
