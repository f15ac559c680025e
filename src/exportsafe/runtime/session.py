"""An ONNX file opened in ONNX Runtime, taking and returning torch tensors."""

from __future__ import annotations

import errno
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from exportsafe.errors import ExportError
from exportsafe.runtime import worker
from exportsafe.runtime.engine import CPU, RAW_TYPES, Engine, UnusableProviderError
from exportsafe.structure import STATE_IN, STATE_OUT, Signature

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_INSTALL = "install it with `pip install onnxruntime`, or `pip install onnxruntime-gpu` for CUDA"
_CHECKING_THREADS = 4  # some kernels race, which one thread hides
_LOAD_SECONDS = 1800
_LACKS_OPERATOR = (
    r":{}\(-?\d+\) is not a registered function/op",
    r"No Op registered for {} with",
    r"Could not find an implementation for {}\(",
    r"Failed to find kernel for (\S+\.)?{}\(",
)
_DTYPE_NAMES = {"float": "float32", "double": "float64"}


class GraphError(RuntimeError):
    """ONNX Runtime could not load or run the graph. `kind` is "error", "crash" or "timeout"."""

    def __init__(self, text: str, kind: str = "error") -> None:
        super().__init__(text)
        self.kind = kind

    @property
    def node(self) -> str | None:
        """The innermost failing node: an error inside an If or Loop names the outer nodes first."""
        names = re.findall(r"Name:'(.*?)' Status Message", str(self), re.DOTALL)
        names = names or re.findall(r"node with name '(.*?)'", str(self))
        return names[-1] if names else None

    def lacks(self, op_type: str) -> bool:
        """Whether the error says that ONNX Runtime has no such operator, or no kernel for its dtypes."""
        return any(re.search(text.format(re.escape(op_type)), str(self)) for text in _LACKS_OPERATOR)


class Port(NamedTuple):
    """An input or output of the graph. A dimension is a size, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @property
    def dtype(self) -> torch.dtype | None:
        name = self.type.rstrip(")").rpartition("(")[2]
        return getattr(torch, _DTYPE_NAMES.get(name, name).replace("float8", "float8_"), None)


def available() -> bool:
    """Whether ONNX Runtime is installed. Does not import it."""
    if "onnxruntime" in sys.modules:
        return sys.modules["onnxruntime"] is not None
    try:
        return importlib.util.find_spec("onnxruntime") is not None
    except ImportError:
        return False


def require() -> None:
    if not available():
        raise ModuleNotFoundError(f"running an ONNX file needs ONNX Runtime; {_INSTALL}", name="onnxruntime")


def warm_up() -> None:
    """Starts the verifying process in the background, so that it is ready when it is needed."""
    require()
    worker.warm_up()


def check_providers(providers: Providers) -> None:
    require()
    import onnxruntime

    offered = onnxruntime.get_available_providers()
    for name in (entry if isinstance(entry, str) else entry[0] for entry in providers):
        if name not in offered:
            raise ValueError(f"ONNX Runtime has no provider {name!r} here; it has {', '.join(offered)}")


class Switchboard:
    """Graphs in one worker process, each opened once, and again after a crash. It must be closed."""

    def __init__(self, providers: Providers | None = None) -> None:
        self._options = (list(providers or [CPU]), _CHECKING_THREADS)
        self._worker = worker.acquire()
        self._opened: dict[str, dict[str, Any]] = {}

    def open(self, path: str) -> dict[str, Any]:
        if not self._worker.alive:
            self._worker, self._opened = worker.acquire(), {}
        if path not in self._opened:
            reply = self._worker.ask("open", path, *self._options, timeout=_LOAD_SECONDS)
            self._opened[path] = _unwrap(*reply)
        return self._opened[path]

    def run_arrays(self, path: str, feed: dict[str, np.ndarray], timeout: float) -> list[Any]:
        self.open(path)
        return _unwrap(*self._worker.ask("run", path, feed, timeout=timeout))

    def run(self, path: str, tensors: Sequence[torch.Tensor], timeout: float = 60) -> list[torch.Tensor]:
        description = self.open(path)
        inputs, outputs = ([Port(*port) for port in description[side]] for side in ("inputs", "outputs"))
        arrays = self.run_arrays(path, _feed(inputs, tensors), timeout)
        return [_to_tensor(array, port) for array, port in zip(arrays, outputs, strict=True)]

    def close(self) -> None:
        worker.release(self._worker)


class Session:
    """Runs a graph call after call, carrying its state.

    An isolated session runs in the worker process with several threads, and must be closed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        providers: Providers | None = None,
        *,
        isolated: bool = False,
        threads: int = 0,
    ) -> None:
        require()
        path = os.path.abspath(path)
        if not os.path.isfile(path):
            raise FileNotFoundError(errno.ENOENT, "No such ONNX file", path)
        if isinstance(providers, str):
            raise TypeError(f"providers must be a list, such as [{providers!r}]")
        self._state: dict[str, np.ndarray] = {}
        self._path, self._board = path, Switchboard(providers) if isolated else None
        try:
            description = self._board.open(path) if self._board else self._open_here(providers, threads)
            self.signature = Signature.from_metadata(description["metadata"])
        except BaseException:
            self.close()
            raise
        self.inputs = [Port(*port) for port in description["inputs"]]
        self._results = [Port(*port) for port in description["outputs"]]
        state_inputs = {name for name in description["optional"] if name.startswith(STATE_IN)}
        self._carried = {STATE_OUT + name.removeprefix(STATE_IN): name for name in state_inputs}
        self.outputs = [port for port in self._results if port.name not in self._carried]
        self.provider: str = description["provider"]
        self.cpu_nodes: list[str] | None = description["cpu_nodes"]

    @property
    def stateful(self) -> bool:
        return bool(self._carried)

    def reset(self) -> None:
        self._state = {}

    def run(self, tensors: Sequence[torch.Tensor], timeout: float = 60) -> list[torch.Tensor]:
        """One call. Only an isolated session can honour `timeout`."""
        feed = _feed(self.inputs, tensors) | self._state
        if self._board is not None:
            arrays = self._board.run_arrays(self._path, feed, timeout)
        else:
            try:
                arrays = self._engine.run(feed)
            except Exception as error:
                raise GraphError(str(error)) from None
        outputs = []
        for port, array in zip(self._results, arrays, strict=True):
            if port.name in self._carried:
                self._state[self._carried[port.name]] = array.copy()  # it may share an input's memory
            elif array is not None:
                outputs += [_to_tensor(part, port) for part in (array if type(array) is list else [array])]
        return outputs

    def prepared(self, tensors: Sequence[torch.Tensor]) -> Callable[[], Any]:
        """A bare call for timing, with the conversions done beforehand. Not for isolated sessions."""
        return functools.partial(self._engine.run, _feed(self.inputs, tensors))

    def close(self) -> None:
        if self._board is not None:
            self._board.close()
            self._board = None

    def _open_here(self, providers: Providers | None, threads: int) -> dict[str, Any]:
        try:
            self._engine = Engine(self._path, list(providers or [CPU]), threads)
        except Exception as error:
            return _unwrap("provider" if isinstance(error, UnusableProviderError) else "error", str(error))
        return self._engine.describe()


def _unwrap(fault: str | None, result: Any) -> Any:
    if fault == "provider":
        raise ExportError(
            f"the execution provider cannot be used: {result}",
            "for CUDA, install onnxruntime-gpu in place of onnxruntime and check the driver; "
            "nothing falls back to the CPU",
        ) from None
    if fault == "import":
        raise ImportError(f"ONNX Runtime cannot be imported ({result}); {_INSTALL}", name="onnxruntime")
    if fault:
        raise GraphError(result, fault) from None
    return result


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as it crosses a graph's boundary: dense, real and on the CPU."""
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _feed(ports: Sequence[Port], tensors: Sequence[torch.Tensor]) -> dict[str, np.ndarray]:
    return {port.name: _to_array(x, port) for port, x in zip(ports, tensors, strict=True)}


def _to_array(tensor: torch.Tensor, port: Port) -> np.ndarray:
    tensor = plain(tensor).contiguous()
    if tensor.dtype != port.dtype:
        raise GraphError(f"the input {port.name!r} is {tensor.dtype}, but the graph takes {port.dtype}")
    if port.type in RAW_TYPES:
        tensor = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
    return tensor.numpy()


def _to_tensor(array: Any, port: Port) -> torch.Tensor:
    if port.dtype is None or not isinstance(array, np.ndarray):
        raise GraphError(f"the output {port.name!r} is a {port.type}, which torch has no tensor for")
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor.view(port.dtype) if port.type in RAW_TYPES else tensor
