"""onnxruntime-web, on its WebAssembly and WebGPU providers."""

from typing import Any

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import dims
from exportsafe.targets.onnxruntime.half_precision import runs_with_float16
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target


def _logical(op: Builder, node: Any) -> Replacement:
    """WebGPU packs four bools into a word, and mixes them up where it broadcasts."""
    a, b = node.inputs
    sizes = dims(a), dims(b)
    is_single = any(shape is not None and all(size == 1 for size in shape) for shape in sizes)
    if is_single or (sizes[0] is not None and sizes[0] == sizes[1] and None not in sizes[0]):
        return None
    a = op.Expand(a, op.Shape(b))
    return op.again(a, op.Expand(b, op.Shape(a)))


def _gather(op: Builder, node: Any) -> Replacement:
    """A Loop's counter lies on the host, and is copied to the GPU only as the result of a node."""
    x, index = node.inputs
    is_counter = (
        index.is_graph_input() and index.graph.inputs[0] is index and index.graph.name != "main_graph"
    )
    return op.again(x, op.Abs(index)) if is_counter else None


WEB = Target(
    name="web",
    title="onnxruntime-web",
    runtime="wasm",
    second_runtime="webgpu",
    lacks=frozenset({"MaxPool indices"}),
    runs=runs_with_float16,
    workarounds=WORKAROUNDS | {"Gather": _gather} | dict.fromkeys(("And", "Or", "Xor"), _logical),
    guards=GUARDS,
    names_nodes=False,
    overrides_initializers=False,
)
