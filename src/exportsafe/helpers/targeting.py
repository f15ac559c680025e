"""Chooses the target for the helpers inside plain `torch.onnx.export`, which has no argument for it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

_TARGET = contextvars.ContextVar("target", default="cpu")


@contextlib.contextmanager
def targeting(target: str) -> Iterator[None]:
    """Inside, `torch.onnx.export` gives the helpers the forms that `export(..., target=target)` would."""
    from exportsafe.targets import target_named

    token = _TARGET.set(target_named(target).name)
    try:
        yield
    finally:
        _TARGET.reset(token)


def chosen_target() -> str:
    return _TARGET.get()
