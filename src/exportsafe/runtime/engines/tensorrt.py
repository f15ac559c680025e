"""Builds a TensorRT engine, which TensorRT for RTX can do without a GPU. Nothing is run."""

from __future__ import annotations

import importlib
import importlib.util
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_PACKAGES = ("tensorrt_rtx", "tensorrt_rtx_bindings")


def has_tensorrt() -> bool:
    return any(map(importlib.util.find_spec, _PACKAGES))


def _import() -> Any:
    if importlib.util.find_spec("tensorrt_rtx_libs"):
        importlib.import_module("tensorrt_rtx_libs")  # loads what the bindings link to
    return importlib.import_module(next(filter(importlib.util.find_spec, _PACKAGES)))


def build_engine(path: str, feeds: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Builds for the range of these feeds' sizes."""
    trt, errors = _import(), list[str]()

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            if severity in (self.Severity.ERROR, self.Severity.INTERNAL_ERROR):
                errors.append(message)

    logger = Logger()
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        raise _without_trail(str(parser.get_error(0)))
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in map(network.get_input, range(network.num_inputs)):
        given = [feed[tensor.name] for feed in feeds]
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *_range([x.ravel() for x in given]))
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *_range([x.shape for x in given]))
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise _without_trail(" ".join(errors[:2]))


def _range(rows: Sequence[Any]) -> list[list[int]]:
    """The least, the usual and the greatest."""
    table = np.array(rows, np.int64)
    return [row.tolist() for row in (table.min(0), table[0], table.max(0))]


def _without_trail(text: str) -> RuntimeError:
    return RuntimeError(re.sub(r" In \w+ at \S+:\d+", "", text))
