"""What every engine offers, and what any of them can read from the file itself."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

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


class Engine(Protocol):
    def describe(self) -> dict[str, Any]:
        """The ports as (name, type, shape), the optional inputs' names, the metadata, and the provider."""

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        """The outputs, in order."""


def describe_file(path: str, provider: str) -> dict[str, Any]:
    """For a runtime in which no input is optional."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}

    def port(value: Any) -> tuple[str, str, list[int | str | None]]:
        kind = value.type.tensor_type
        sizes = [n.dim_value if n.HasField("dim_value") else n.dim_param or None for n in kind.shape.dim]
        return value.name, f"tensor({onnx.TensorProto.DataType.Name(kind.elem_type).lower()})", sizes

    locations = (
        entry.value
        for tensor in model.graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    )
    return {
        "inputs": [port(value) for value in model.graph.input if value.name not in weights],
        "outputs": [port(value) for value in model.graph.output],
        "optional": [],
        "metadata": {entry.key: entry.value for entry in model.metadata_props},
        "provider": provider,
        "cpu_nodes": [],
        "data_files": sorted(set(locations)),
    }
