"""Makes the random nodes of a model independent of each other in ONNX Runtime.

The runtime seeds a linear generator per node with the session's seed plus the node's index, so two
nodes start with nearly the same number, and nodes in different subgraphs can repeat each other. It
also merges equal Bernoulli nodes. Each draw is therefore shifted, modulo 1, by a stream with a fixed
seed of its own: sessions still differ, and so do nodes.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import END, Builder, Replacement
from exportsafe.graph.values import RANDOM_OPS, DType, attribute, walk

_DRAWING_OPS = RANDOM_OPS - {"Dropout"}


def _is_unseeded(node: ir.Node) -> bool:
    return node.op_type in _DRAWING_OPS and not node.domain and "seed" not in node.attributes


class Draws:
    def __init__(self, model: ir.Model) -> None:
        self._several = sum(map(_is_unseeded, walk(model.graph))) > 1
        self._streams = 0

    def separate(self, op: Builder, node: Any) -> Replacement:
        dtype = node.outputs[0].dtype
        if not _is_unseeded(node) or dtype is None or not (self._several or node.op_type == "Bernoulli"):
            return None
        if node.op_type == "Multinomial":
            return self._multinomial(op, node)
        like = node.inputs[0] if node.inputs else op.ConstantOfShape(list(attribute(node, "shape")))
        working = DType.DOUBLE if dtype == DType.DOUBLE else DType.FLOAT
        uniform = self._uniform(op, like, working)
        if node.op_type == "Bernoulli":
            return op.cast(op.Less(uniform, op.cast(like, working)), dtype)
        if node.op_type.startswith("RandomUniform"):
            start = attribute(node, "low", 0.0)
            draw, scale = uniform, attribute(node, "high", 1.0) - start
        else:  # Box and Muller
            radius = op.Sqrt(op.Mul(op.Log(op.Sub(1, uniform)), -2))
            draw = op.Mul(radius, op.Cos(op.Mul(self._uniform(op, like, working), 2 * math.pi)))
            start, scale = attribute(node, "mean", 0.0), attribute(node, "scale", 1.0)
        draw = draw if scale == 1 else op.Mul(draw, scale)
        return op.cast(op.Add(draw, start) if start else draw, dtype)

    def _uniform(self, op: Builder, like: ir.Value, dtype: ir.DataType) -> ir.Value:
        draw = op.RandomUniformLike(like, dtype=dtype)
        op.nodes[-1].meta["repaired"] = True
        if not self._several:
            return draw
        self._streams += 1
        seed = int.from_bytes(hashlib.sha256(b"%d" % self._streams).digest()[:3], "big")
        total = op.Add(draw, op.RandomUniformLike(like, dtype=dtype, seed=float(seed)))
        return op.Sub(total, op.Floor(total))

    def _multinomial(self, op: Builder, node: Any) -> ir.Value:
        """Spare rows use up the first numbers, a different count of them in each node."""
        self._streams += 1
        logits, spare = node.inputs[0], 1 + self._streams % 4
        padded = op.Pad(logits, [spare, 0, 0, 0])
        return op.Slice(*op.again(padded), [spare], [END], [0])
