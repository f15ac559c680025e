"""Runs a session of the CUDA provider on torch's own tensors, with no copy through the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from exportsafe.runtime.engines.onnxruntime import Buffer, OnnxRuntimeEngine

_TYPE_STRINGS = {1: "|u1", 2: "<i2", 4: "<i4", 8: "<i8"}


def run_bound(
    engine: OnnxRuntimeEngine, feed: Mapping[str, torch.Tensor], dtypes: Sequence[Any]
) -> list[torch.Tensor]:
    """The provider has a stream and an allocator of its own, so each side waits for the other."""
    device = torch.device(f"cuda:{engine.gpu}")
    tensors = {name: (x if x.is_cpu else x.to(device)).contiguous() for name, x in feed.items()}
    buffers = {
        name: Buffer(x.device.type, x.device.index or 0, tuple(x.shape), x.data_ptr())
        for name, x in tensors.items()
    }
    stream = torch.cuda.current_stream(device)
    stream.synchronize()  # the inputs are written
    values = engine.run_bound(buffers)
    results = [_copied(value, dtype, device) for value, dtype in zip(values, dtypes, strict=True)]
    stream.synchronize()  # the provider may reuse its memory
    return results


def _copied(value: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Into memory that torch owns, whose lifetime then follows torch's streams."""
    if 0 in value.shape():
        return torch.empty(value.shape(), dtype=dtype, device=device)
    return torch.as_tensor(_Integers(value, dtype.itemsize), device=device).clone().view(dtype)


class _Integers:
    """An `OrtValue` as integers of its width, since the array interface has no bfloat16."""

    def __init__(self, value: Any, width: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": tuple(value.shape()),
            "typestr": _TYPE_STRINGS[width],
            "data": (value.data_ptr(), False),
            "version": 2,
        }
