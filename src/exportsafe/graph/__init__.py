"""Passes on the ONNX graph. `legalize` runs after `optimize` and `set_opset`, and `save` last."""

from exportsafe.graph.kernels import TARGETS
from exportsafe.graph.legalizer import Note, legalize, unsupported
from exportsafe.graph.opsets import OLDEST_REWRITTEN_OPSET, check_opset, set_opset
from exportsafe.graph.optimizer import optimize
from exportsafe.graph.saving import check_destination, save
from exportsafe.graph.validity import OpsetError

__all__ = [
    "OLDEST_REWRITTEN_OPSET",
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
