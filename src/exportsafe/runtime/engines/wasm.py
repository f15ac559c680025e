"""onnxruntime-web's WebAssembly provider, under Node.js."""

from __future__ import annotations

import base64
import json
import shutil
import subprocess
import threading
import weakref
from importlib import resources
from typing import Any

import numpy as np

from exportsafe.runtime.engines.interface import describe_file

WASM = "onnxruntime-web (wasm)"
_idle: list[subprocess.Popen[bytes]] = []


def has_wasm() -> bool:
    """Node looks for the package from the working directory, and on NODE_PATH."""
    command = ["node", "-e", "require.resolve('onnxruntime-web')"]
    return bool(shutil.which("node")) and not subprocess.run(command, capture_output=True).returncode


class WasmEngine:
    """Each message to and from Node is one line of JSON."""

    def __init__(self, path: str, is_shared: bool) -> None:
        """With `is_shared`, Node serves the next engine too: it takes two seconds to compile the runtime."""
        self._description = describe_file(path, WASM)
        self._turn = threading.Lock()
        self._node = _idle.pop() if _idle else _start()
        weakref.finalize(self, _release if is_shared else _stop, self._node)
        self._ask({"open": path, "dataFiles": self._description["data_files"]})

    def describe(self) -> dict[str, Any]:
        return self._description

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        tensors = {
            name: [x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()] for name, x in feed.items()
        }
        results = self._ask({"feed": tensors})
        return [np.frombuffer(base64.b64decode(data), dtype).reshape(shape) for dtype, shape, data in results]

    def _ask(self, message: Any) -> Any:
        assert self._node.stdin is not None and self._node.stdout is not None
        with self._turn:
            if self._node.poll() is not None:
                raise RuntimeError(
                    "Node.js has ended, or was stopped in an interrupted call; load the file again"
                )
            try:
                self._node.stdin.write(json.dumps(message).encode() + b"\n")
                self._node.stdin.flush()
                reply = json.loads(self._node.stdout.readline() or '{"error": "Node.js ended"}')
            except BaseException:
                _stop(self._node)  # its reply would answer the next question
                raise
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]


def _start() -> subprocess.Popen[bytes]:
    script = resources.files(__package__).joinpath("wasm.js").read_text("utf-8")
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    return subprocess.Popen(["node", "-e", script], **pipes)


def _stop(node: subprocess.Popen[bytes]) -> None:
    if node.returncode is None:
        node.kill()
        node.communicate()


def _release(node: subprocess.Popen[bytes]) -> None:
    if node.poll() is None and not _idle:
        _idle.append(node)
    else:
        _stop(node)
