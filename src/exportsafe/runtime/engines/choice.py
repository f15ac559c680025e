"""The runtimes that a user can name, and the engine for each."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from exportsafe.runtime.engines.interface import Engine
from exportsafe.runtime.engines.onnxruntime import CPU, CUDA, WEBGPU, OnnxRuntimeEngine, offered_providers
from exportsafe.runtime.engines.openvino import OPENVINO, OpenVinoEngine
from exportsafe.runtime.engines.tensorrt import has_tensorrt
from exportsafe.runtime.engines.wasm import WASM, WasmEngine, has_wasm


@dataclass(frozen=True)
class Runtime:
    """`provider` is what a session is opened with, and what a report names."""

    title: str
    provider: str
    is_installed: Callable[[], bool]
    installation: str
    only_builds: bool = False  # so ONNX Runtime computes the values


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _offers(provider: str) -> Callable[[], bool]:
    return lambda: _has("onnxruntime") and provider in offered_providers()


RUNTIMES = {
    "onnxruntime": Runtime("ONNX Runtime", CPU, lambda: _has("onnxruntime"), "install exportsafe[cpu]"),
    "cuda": Runtime("ONNX Runtime's CUDA provider", CUDA, _offers(CUDA), "install exportsafe[gpu]"),
    "webgpu": Runtime("ONNX Runtime's WebGPU provider", WEBGPU, _offers(WEBGPU), "install exportsafe[web]"),
    "wasm": Runtime("onnxruntime-web", WASM, has_wasm, "run `npm install onnxruntime-web` in this folder"),
    "openvino": Runtime("OpenVINO", OPENVINO, lambda: _has("openvino"), "install exportsafe[openvino]"),
    "tensorrt": Runtime("TensorRT", CPU, has_tensorrt, "install exportsafe[tensorrt]", only_builds=True),
}


def is_onnxruntime(providers: Sequence[Any] | None) -> bool:
    return not providers or providers[0] not in (OPENVINO, WASM)


def title_of(providers: Sequence[Any] | None) -> str:
    if providers is None or is_onnxruntime(providers):
        return "ONNX Runtime"
    return next(runtime.title for runtime in RUNTIMES.values() if runtime.provider == providers[0])


def open_engine(
    path: str, providers: Sequence[Any], threads: int, quiet: bool = False, profile: str | None = None
) -> Engine:
    if providers[0] == OPENVINO:
        return OpenVinoEngine(path, threads)
    return (
        WasmEngine(path, quiet)
        if providers[0] == WASM
        else OnnxRuntimeEngine(path, providers, threads, quiet, profile)
    )
