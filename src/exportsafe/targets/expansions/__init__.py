"""Operators written out in terms of others, for the dtypes that have no kernel. All are in opset 18."""

from __future__ import annotations

import onnx_ir as ir

from exportsafe.graph.editing import Rule
from exportsafe.targets.expansions import doubles, integers, windows


def expansion_for(op_type: str, dtype: ir.DataType | None) -> Rule | None:
    if dtype is None:
        return None
    by_type = doubles.EXPANSIONS if dtype.is_floating_point() else integers.EXPANSIONS
    return by_type.get(op_type) or windows.EXPANSIONS.get(op_type)
