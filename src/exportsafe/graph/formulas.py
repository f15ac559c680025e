"""An initializer that is a formula of other weights, computed each time that it is read.

So an export holds no second copy of the weights, and replacing one of them reaches all that is made from it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator


@dataclass(frozen=True, eq=False)
class Formula:
    """Output number `index` of one node, whose operands are constants or further formulas."""

    op_type: str
    attributes: tuple[ir.Attr, ...]
    operands: tuple[Formula | ir.Value | None, ...]
    outputs: int = 1
    index: int = 0

    @functools.cached_property
    def sources(self) -> tuple[ir.Value, ...]:
        """The constants that it reads, largest first."""
        found = [v for x in self.operands if x for v in (x.sources if isinstance(x, Formula) else [x])]
        return tuple(sorted(dict.fromkeys(found), key=lambda value: -size_in_bytes(value)))

    def reduce(self, read: Callable[[ir.Value], Any], apply: Callable[[Formula, list[Any]], Any]) -> Any:
        """`read` gives the result for a constant, and `apply` that for a node from those of its operands."""
        results: dict[Any, Any] = {None: None}

        def visit(x: Any) -> Any:
            if x not in results:
                results[x] = apply(x, [*map(visit, x.operands)]) if isinstance(x, Formula) else read(x)
            return results[x]

        try:
            return visit(self)
        finally:
            results.clear()  # `visit` refers to itself, which would keep the arrays until a collection


class Computed(ir.LazyTensor):
    def __init__(self, formula: Formula, like: Any, opset: int) -> None:
        compute = functools.partial(_compute, formula, like.dtype, opset)
        super().__init__(compute, like.dtype, ir.Shape(like.shape.numpy()))
        self.formula = formula


def formula_of(value: ir.Value) -> Formula | None:
    return value.const_value.formula if isinstance(value.const_value, Computed) else None


def size_in_bytes(value: Any) -> int:
    return int(np.prod(value.shape.numpy())) * value.dtype.bitwidth // 8


def _compute(formula: Formula, dtype: ir.DataType, opset: int) -> ir.Tensor:
    def run(step: Formula, arrays: list[Any]) -> np.ndarray:
        feed = {f"in{i}": array for i, array in enumerate(arrays) if array is not None}
        inputs = [f"in{i}" if array is not None else "" for i, array in enumerate(arrays)]
        node = onnx.helper.make_node(step.op_type, inputs, [f"out{i}" for i in range(step.outputs)])
        node.attribute.extend(map(ir.serde.serialize_attribute, step.attributes))
        evaluator: Any = ReferenceEvaluator(node, opsets={"": opset})
        return evaluator.run(None, feed)[step.index]

    with np.errstate(all="ignore"):
        result = formula.reduce(lambda value: value.const_value.numpy(), run)  # type: ignore[union-attr]
    return ir.Tensor(np.asarray(result, dtype.numpy(), order="C"), dtype)
