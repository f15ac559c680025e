"""Which releases are installed, and what to say when they lack something."""

from __future__ import annotations

from importlib import metadata

import torch

TORCH = str(torch.__version__)
RELEASE = ".".join(TORCH.split(".")[:2])  # "2.13"
MISSING = (AttributeError, ImportError)  # what importing a module raises if it names something that is gone
CURE = "install torch 2.9 to 2.16, or a newer exportsafe"


def explain_missing(feature: str, error: BaseException) -> str:
    return f"{feature} is off on torch {TORCH}, because an internal that it needs is missing ({error})"


def old_runtime_advice() -> str | None:
    """Graphs are written around the faults of ONNX Runtime 1.32. Older releases have more."""
    for name in ("onnxruntime", "onnxruntime-gpu"):
        for found in metadata.distributions(name=name):
            if tuple(map(int, found.version.split(".")[:2])) < (1, 32):
                return f"ONNX Runtime {found.version} may be at fault, so try 1.32 or later"
    return None
