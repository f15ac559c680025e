"""OpenVINO's CPU plugin."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from exportsafe.runtime.engines.interface import RAW_TYPES, describe_file

OPENVINO = "OpenVINO"


class OpenVinoEngine:
    def __init__(self, path: str, threads: int) -> None:
        import openvino

        self._description = describe_file(path, OPENVINO)
        # On a processor that has bfloat16, that is the default.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        try:
            core = openvino.Core()
            core.set_property({"ENABLE_MMAP": False})  # a mapped file cannot be replaced
            self._compile = functools.partial(core.compile_model, core.read_model(path), "CPU", settings)
            self._model = self._compile()
        except RuntimeError as error:
            raise _without_trail(error) from None
        self._types = {name: x.get_element_type() for x in self._model.inputs for name in x.get_names()}

    def describe(self) -> dict[str, Any]:
        return self._description

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        import openvino

        request, types = self._model.create_infer_request(), {n: t for n, t, _ in self._description["inputs"]}
        try:
            for name in feed.keys() & self._types.keys():  # it drops the inputs that nothing reads
                _check_range(name, feed[name])
                tensor = openvino.Tensor(self._types[name], feed[name].shape)
                data = tensor.data.view(feed[name].dtype) if types[name] in RAW_TYPES else tensor.data
                data[...] = feed[name]
                request.set_tensor(name, tensor)
            request.start_async()  # on one thread, infer() hides errors and leaves the outputs unwritten
            request.wait()
        except RuntimeError as error:
            self._model = self._compile()  # the nodes keep the failed run's sizes, and would fail again
            raise _without_trail(error) from None
        results = zip(request.output_tensors, self._description["outputs"], strict=True)
        return [
            (x.data.view(RAW_TYPES[kind][1]) if kind in RAW_TYPES else x.data).copy()
            for x, (_, kind, _) in results
        ]


def _check_range(name: str, array: np.ndarray) -> None:
    """The plugin keeps the low 32 bits of an input, before any node of the graph could look at it."""
    if array.dtype.kind in "iu" and array.dtype.itemsize >= 4 and (array != array.astype(np.int32)).any():
        raise RuntimeError(f"the input {name!r} does not fit the 32 bits in which OpenVINO holds integers")


def _without_trail(error: RuntimeError) -> RuntimeError:
    return RuntimeError(re.sub(r"Exception from \S+\s*", "", str(error)).strip())
