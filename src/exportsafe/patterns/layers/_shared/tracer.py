"""What only this family asks of the tracer."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import Integer, build_tensor
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions.lists import ComputedSegment


def stacked_by_loop(count: Integer, make: Callable[[Any], Tensor], dtype: torch.dtype) -> Tensor:
    """`torch.stack([make(i) for i in range(count)])`, as one Loop even for a fixed count."""
    return build_tensor([ComputedSegment(count, make)], dtype)


def resumer() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Enters the present trace again, for a backward pass, which autograd may run on another thread."""
    trace = current()

    @contextlib.contextmanager
    def resume() -> Iterator[None]:
        with trace.running(), trace.active():
            yield

    return resume
