"""Runs ONNX files and eager models, and compares them. Importing it does not import ONNX Runtime."""

from exportsafe.runtime.preservation import preserved
from exportsafe.runtime.session import available, warm_up

__all__ = ["available", "preserved", "warm_up"]
