"""An ONNX file as one side of a benchmark."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportsafe.runtime.binding import BindingError, BoundCall, Output, bind, bind_foreign
from exportsafe.runtime.engines.interface import describe_file
from exportsafe.runtime.session import Providers
from exportsafe.workflows.benchmarking.agreement import Result
from exportsafe.workflows.opening import open_session


class Graph:
    """A file that is open and has its inputs. It must be closed.

    `parameters` name the positional arguments, for a file that does not record them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Sequence[tuple[Any, ...]],
        parameters: Sequence[str],
        providers: Providers | None,
        profile: str | None = None,
    ) -> None:
        self.path, self._arguments = path, (inputs, parameters, providers)
        self.calls = len(inputs)  # in a pass
        threads = torch.get_num_threads()
        self.session = open_session(path, providers, threads=threads, narrows=True, profile=profile)
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            if self.session.damage:
                raise BindingError(self.session.damage)
            self._feeds = [self._bind(args, parameters).feed(self.session.inputs) for args in inputs]
            self._runs = [self.session.prepared(feed) for feed in self._feeds]
            stack.pop_all()

    def _bind(self, args: tuple[Any, ...], parameters: Sequence[str]) -> BoundCall:
        """The model's own arguments; or else the graph's inputs, in order or in a dict."""
        try:
            return bind(self.session, args, {}, parameters)
        except BindingError:
            if len(args) == 1 and isinstance(args[0], dict):
                with contextlib.suppress(BindingError):
                    return bind(self.session, (), args[0], parameters)
            return bind_foreign((args, {}), [port.name for port in self.session.inputs], parameters)

    def results(self) -> list[Result]:
        signature, names = self.session.signature, [port.name for port in self.session.outputs]
        results = []
        for feed in self._feeds:
            values = self.session.run(feed)
            if signature is None or signature.output_names != names:
                results.append(Result([Output(value) for value in values], names=names))
                continue
            kinds = zip(values, signature.outputs.number_types, signature.complex_outputs, strict=True)
            outputs = [Output(value, bool(number), is_complex) for value, number, is_complex in kinds]
            results.append(Result(outputs, signature.outputs.paths, names))
        return results

    def prepare(self) -> Callable[[], Any]:
        """A pass over the inputs."""
        return lambda: [run() for run in self._runs]

    def profiled(self, folder: str) -> Graph:
        return Graph(self.path, *self._arguments, profile=folder)

    def close(self) -> None:
        self.session.close()


def size_on_disk(path: str | os.PathLike[str]) -> int:
    """With the weights that lie beside it."""
    beside = []
    with contextlib.suppress(Exception):  # ONNX Runtime also opens its own .ort format
        beside = describe_file(os.fspath(path), "")["data_files"]
    return os.path.getsize(path) + sum(
        os.path.getsize(os.path.join(os.path.dirname(path), x)) for x in beside
    )
