"""What a fusion may take for granted of the model and of its runtime."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder
from exportsafe.graph.fusions.matching import sizes_of, unrepeated
from exportsafe.graph.values import attribute, dims, made_by

FUSED_OPSET = 23
_SYMBOL = re.compile(r"\b[^\W\d]\w*\b(?!\()")


@dataclass(frozen=True)
class Scope:
    """
    Attributes:
        inputs: the model's.
        runs: whether the runtime has a fast kernel for a node.
        keep_weights: each weight must stay as it is.
        assume_finite: no value is NaN or infinite, except in masks.
        tuned_for_cpu: the forms that are fastest on ONNX Runtime's CPU kernels may be used.
    """

    inputs: Sequence[ir.Value]
    runs: Callable[[ir.Node], bool]
    keep_weights: bool = False
    assume_finite: bool = False
    tuned_for_cpu: bool = False

    def size(self, op: Builder, value: ir.Value, axis: int) -> Any:
        """As a vector of one. It is read from an input where possible, so that all layers share it."""
        sizes: Any = dims(value)
        if isinstance(sizes[axis], int):
            return [sizes[axis]]
        for source in self.inputs if sizes[axis] else ():
            if sizes[axis] in (own := sizes_of(source)):
                return _size_of(op, source, own.index(sizes[axis]))
        # Nor may it keep alive the copies that a later fusion saves.
        if axis != 1 and (shared := unrepeated(value)):
            return self.size(op, shared, axis)
        join: Any = made_by(value, "Concat")
        if join and attribute(join, "axis") % len(sizes) == axis and all(map(dims, join.inputs)):
            parts = [self.size(op, part, axis) for part in join.inputs]
            return functools.reduce(op.Add, parts[1:], op.constant(parts[0]))
        return _size_of(op, value, axis)

    def follows_from_inputs(self, size: int | str | None) -> bool:
        """Whether it is a positive number, or no value of a tensor has a say in it."""
        if not isinstance(size, str):
            return bool(size)
        names = {name for x in self.inputs for name in sizes_of(x)}
        return size in names or set(_SYMBOL.findall(size)) <= names


def _size_of(op: Builder, value: ir.Value, axis: int) -> ir.Value:
    return op.Shape(value, start=axis, end=axis + 1)
