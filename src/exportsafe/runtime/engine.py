"""ONNX Runtime sessions on NumPy arrays.

This file also runs as the worker process, so it imports neither torch nor the rest of exportsafe.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# Types that NumPy lacks travel as integers of the same width: ONNX's number for each, and that integer.
RAW_TYPES = {
    "tensor(bfloat16)": (16, np.int16),
    "tensor(float8e4m3fn)": (17, np.uint8),
    "tensor(float8e4m3fnuz)": (18, np.uint8),
    "tensor(float8e5m2)": (19, np.uint8),
    "tensor(float8e5m2fnuz)": (20, np.uint8),
}


class UnusableProviderError(RuntimeError):
    """A requested execution provider is missing or did not start."""


class Engine:
    """A session that runs on the requested providers or not at all."""

    def __init__(self, path: str, providers: Sequence[Any], threads: int, quiet: bool = False) -> None:
        import onnxruntime as ort

        requested = [(p, {}) if isinstance(p, str) else (p[0], dict(p[1])) for p in providers]
        names = [name for name, _ in requested]
        for name, settings in requested:
            if name not in ort.get_available_providers():
                raise UnusableProviderError(f"{name} is not among {ort.get_available_providers()}")
            if name == CUDA:
                settings.setdefault("use_tf32", "0")
                if quiet and hasattr(ort, "preload_dlls"):
                    ort.preload_dlls()  # without torch in the process, nothing has loaded CUDA's libraries

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._accelerated = names != [CPU]
        if self._accelerated:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            self._session = ort.InferenceSession(path, options, providers=requested, enable_fallback=0)
        except Exception as error:
            if self._accelerated and _loads_on_cpu(path):
                raise UnusableProviderError(f"{', '.join(names)} did not start: {error}") from error
            raise
        self._session.disable_fallback()
        for name in names:
            if name not in self._session.get_providers():
                raise UnusableProviderError(f"{name} is installed but did not start")

        self._run_options = ort.RunOptions()
        self._run_options.log_severity_level = 4
        inputs = self._session.get_inputs() + self._session.get_overridable_initializers()
        self._input_types = {value.name: value.type for value in inputs}
        self._output_types = [value.type for value in self._session.get_outputs()]

    def describe(self) -> dict[str, Any]:
        session = self._session
        return {
            "inputs": [(value.name, value.type, value.shape) for value in session.get_inputs()],
            "outputs": [(value.name, value.type, value.shape) for value in session.get_outputs()],
            "optional": [value.name for value in session.get_overridable_initializers()],
            "metadata": dict(session.get_modelmeta().custom_metadata_map),
            "provider": session.get_providers()[0],
            "cpu_nodes": self._cpu_nodes(),
        }

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        types = [self._input_types.get(name) for name in feed] + self._output_types
        if not any(kind in RAW_TYPES for kind in types):
            return self._session.run(None, feed, self._run_options)
        values = {name: _to_value(array, self._input_types.get(name)) for name, array in feed.items()}
        results = self._session.run_with_ort_values(None, values, self._run_options)
        return [_to_array(value, kind) for value, kind in zip(results, self._output_types, strict=True)]

    def _cpu_nodes(self) -> list[str] | None:
        """The nodes that an accelerator left to the CPU; None where this ONNX Runtime cannot tell."""
        if not self._accelerated:
            return []
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            return None
        parts = self._session.get_provider_graph_assignment_info()
        return [f"{n.name} ({n.op_type})" for part in parts if part.ep_name == CPU for n in part.get_nodes()]


def _loads_on_cpu(path: str) -> bool:
    try:
        Engine(path, [CPU], threads=1)
    except Exception:
        return False
    return True


def _to_value(array: np.ndarray, kind: str | None) -> Any:
    from onnxruntime import OrtValue

    if kind in RAW_TYPES:
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array, RAW_TYPES[kind][0])
    return OrtValue.ortvalue_from_numpy(array)


def _to_array(value: Any, kind: str) -> np.ndarray:
    if kind not in RAW_TYPES:
        return value.numpy().copy()
    array = np.empty(value.shape(), RAW_TYPES[kind][1])
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _exit_with(parent: int) -> None:
    """A graph that never ends must not outlive a caller that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def serve() -> None:
    """Answers each pickled `(command, arguments)` on stdin with `(error kind or None, result)`."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    broken = None
    try:
        import onnxruntime  # noqa: F401  (loaded now, while the caller is still busy)
    except Exception as error:
        broken = ("import", str(error))

    engines: dict[str, Engine] = {}  # by path
    while True:
        try:
            command, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        reply: tuple[str | None, Any]
        try:
            if command == "open":
                path, providers, threads = arguments
                engines[path] = Engine(path, providers, threads, quiet=True)
                reply = (None, engines[path].describe())
            elif command == "run":
                path, feed = arguments
                reply = (None, engines[path].run(feed))
            else:
                engines.clear()
                continue
        except Exception as error:
            reply = ("provider" if isinstance(error, UnusableProviderError) else "error", str(error))
        pickle.dump(broken or reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    serve()
