"""Which torch this is, and what to say when it lacks something."""

from __future__ import annotations

import torch

TORCH = str(torch.__version__)
RELEASE = ".".join(TORCH.split(".")[:2])  # "2.13"
MISSING = (AttributeError, ImportError)  # what importing a module raises if it names something that is gone
CURE = "install torch 2.9 to 2.16, or a newer exportsafe"


def explain_missing(feature: str, error: BaseException) -> str:
    return f"{feature} is off on torch {TORCH}, because an internal that it needs is missing ({error})"
