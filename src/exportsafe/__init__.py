"""Export PyTorch models to ONNX files that compute what the eager model computes."""

from exportsafe.runtime.report import Report
from exportsafe.workflows.benchmark import benchmark
from exportsafe.workflows.export import export
from exportsafe.workflows.load import load
from exportsafe.workflows.verify import VerificationError, verify

__all__ = ["Report", "VerificationError", "benchmark", "export", "load", "verify"]
