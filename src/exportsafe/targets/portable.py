"""Any runtime: only what the ONNX standard defines, in forms that no known runtime gets wrong."""

from typing import Any

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.values import DType, attribute, integers
from exportsafe.targets.onnxruntime.half_precision import runs_with_float16
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target


def _top_of_none(op: Builder, node: Any) -> Replacement:
    """The standard wants k to be positive."""
    x, k = node.inputs
    if (integers(k) or [0])[0] > 0:
        return None

    def nothing(op: Builder) -> list[Any]:
        values = op.Slice(x, [0], [0], [attribute(node, "axis", -1)])
        return [values, op.Cast(values, to=DType.INT64)]

    def some(op: Builder) -> list[Any]:
        results = op.again(x, k)
        op.nodes[-1].meta["repaired"] = True
        return results

    return op.branch(op.Greater(k, 0), some, nothing)


PORTABLE = Target(
    name="portable",
    title="ONNX Runtime",
    runtime="onnxruntime",
    runs=runs_with_float16,
    workarounds=WORKAROUNDS | {"TopK": _top_of_none},
    needs_distinct_indices=True,
    guards=GUARDS,
)
