"""Attention that is written out: `softmax(q @ k.T * scale + bias) @ v`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement
from exportsafe.graph.fusions.matching import (
    fits_into,
    is_last_axis,
    is_private,
    number,
    same_sizes,
    sized,
    sizes_of,
    transposed,
    unrepeated,
    with_four_axes,
)
from exportsafe.graph.fusions.scope import Scope
from exportsafe.graph.values import HALVES, DType, attribute, dims, made_by, never_empty, rank

_SWAPPED = [0, 1, 3, 2]
_HIGHEST_FILL = -1e9  # of a masked score; beside a higher one, real scores are seldom far enough away


@dataclass
class _Scores:
    """The way from the product of queries and keys to the softmax."""

    nodes: list[Any] = field(default_factory=list)  # in the order in which they run
    scale: float = 1.0
    biases: list[ir.Value] = field(default_factory=list)
    fill: Any = None  # the Where of a `masked_fill`


def as_one_node(scope: Scope, op: Builder, last: Any) -> Replacement:
    scores = _scores(last.inputs[0])
    if scores is None or not _fits(scope, scores.nodes[0], last.inputs[1]):
        return None
    masks = [*scores.biases, *(scores.fill.outputs if scores.fill else ())]
    if any(mask.dtype != last.inputs[1].dtype for mask in masks):
        return None  # in half precision, a very low number would become -inf
    if scores.fill is None or (scope.assume_finite and _fill_of(scores.fill) == -math.inf):
        return _attend(scope, op, scores, last.inputs[1])
    if not scope.tuned_for_cpu or scores.biases:
        return None
    return op.branch(
        _adding_is_filling(op, scores),
        lambda op: [_attend(scope, op, scores, last.inputs[1])],
        lambda op: _as_written(op, [*scores.nodes, last]),
    )


def product_by_group(scope: Scope, op: Builder, node: Any) -> Replacement:
    """A product with repeated heads copies nothing if the rows of each group go one below the other."""
    left, right = node.inputs
    keys = transposed(right, _SWAPPED)
    shared, sizes = unrepeated(keys or right), sizes_of(left)
    if shared is None or len(sizes) != 4 or not same_sizes(sizes[:2], sizes_of(right)[:2]):
        return None
    groups, heads = shared.shape[1], sizes[1]
    batch, rows = scope.size(op, left, 0), scope.size(op, left, 2)
    inner, columns = (scope.size(op, shared, axis) for axis in ((3, 2) if keys else (2, 3)))
    stacked_rows = op.Mul(op.constant([heads // groups]), rows)
    stacked = op.Reshape(left, op.Concat(batch, [groups], stacked_rows, inner, axis=0), allowzero=1)
    product = op.again(stacked, op.Transpose(shared, perm=_SWAPPED) if keys else shared)[0]
    return op.Reshape(product, op.Concat(batch, [heads], rows, columns, axis=0), allowzero=1)


def _scores(weights: Any) -> _Scores | None:
    found, value = _Scores(), weights
    while (node := value.producer()) is not None and not node.domain and is_private(value):
        found.nodes.insert(0, node)
        has_softmax = any(later.op_type == "Softmax" for later in found.nodes[1:])
        if node.op_type == "MatMul":
            return found if has_softmax and 0 < found.scale < math.inf else None
        if node.op_type == "Cast":
            value = node.inputs[0] if {node.inputs[0].dtype, value.dtype} <= {DType.FLOAT, *HALVES} else None
        elif not has_softmax:
            value = node.inputs[0] if node.op_type == "Softmax" and is_last_axis(node, -1) else None
        else:
            value = _step_back(node, found)
        if value is None or not same_sizes(_rows(value), _rows(weights)):
            break
    return None


def _rows(scores: ir.Value) -> Any:
    """The last size needs no proof: the product with the values would fail if a mask stretched it."""
    sizes = dims(scores)
    return sizes and sizes[:-1]


def _step_back(node: Any, found: _Scores) -> Any:
    """Notes what the node does to the scores, and returns the operand that holds them."""
    if node.op_type in ("Mul", "Div"):
        scores, factor = node.inputs if number(node.inputs[1]) or node.op_type == "Div" else node.inputs[::-1]
        by = number(factor)
        found.scale *= 0 if not by else by if node.op_type == "Mul" else 1 / by
        return scores
    if found.scale != 1:
        return None  # a mask that is scaled too
    if node.op_type == "Add":
        scores, bias = sorted(node.inputs, key=lambda x: not _leads_to_product(x))
        found.biases.append(bias)
        return scores if fits_into(_rows(bias), _rows(scores)) else None
    if node.op_type == "Where" and found.fill is None and _fill_of(node) <= _HIGHEST_FILL:
        found.fill, scores = node, node.inputs[1 if number(node.inputs[1]) is None else 2]
        return scores if fits_into(_rows(node.inputs[0]), _rows(scores)) else None
    return None


def _leads_to_product(value: ir.Value, depth: int = 6) -> bool:
    node: Any = made_by(value, "Add", "Cast", "Div", "MatMul", "Mul", "Where")
    if node is None or not depth or not is_private(value):
        return False
    return node.op_type == "MatMul" or any(_leads_to_product(x, depth - 1) for x in node.inputs)


def _fill_of(where: Any) -> float:
    return next((n for x in where.inputs[1:] if (n := number(x)) is not None), math.inf)


def _fits(scope: Scope, product: Any, v: Any) -> bool:
    """The operator does not broadcast, and its kernels refuse the empty tensors that a selection may give."""
    q, keys = product.inputs
    if not rank(q) == rank(keys) == rank(v) == 4 or not q.dtype == keys.dtype == v.dtype != DType.DOUBLE:
        return False
    queries, values = sizes_of(q), sizes_of(v)
    return (
        same_sizes(queries[:2], values[:2])
        and same_sizes(dims(keys), [*queries[:2], queries[3], values[2]])
        and never_empty([queries[1], queries[3], values[3]])
        and all(map(scope.follows_from_inputs, (queries[0], queries[2], values[2])))
    )


def _attend(scope: Scope, op: Builder, scores: _Scores, v: ir.Value) -> ir.Value:
    q, keys = scores.nodes[0].inputs
    k = _swap_last_axes(op, keys)
    biases = list(scores.biases)
    if scores.fill is not None:
        flags, first, _ = scores.fill.inputs
        arms = [op.constant(n, q.dtype) for n in (-math.inf, 0)]
        biases.append(op.Where(flags, *(arms[::-1] if number(first) is None else arms)))
    if not biases:
        return op.Attention(q, k, v, scale=scores.scale)
    bias = with_four_axes(op, biases[0] if len(biases) == 1 else op.Sum(*biases))
    if sizes_of(bias)[2:] != [sizes_of(q)[2], sizes_of(v)[2]]:
        bias = op.Expand(bias, op.Concat(scope.size(op, q, 2), scope.size(op, v, 2), axis=0))
    # For a row of only the lowest number, or only -inf, ONNX Runtime gives 0 in place of the mean, or NaN.
    lowest = float(q.dtype.min)
    mask = op.Where(op.Equal(bias, lowest), lowest * (1 - float(q.dtype.eps)), bias)
    result = op.Attention(q, k, v, mask, scale=scores.scale)
    if scope.assume_finite or scores.fill is not None:
        return result
    highest = op.ReduceMax(op.cast(op.Greater(bias, -math.inf), q.dtype), [3])
    return op.Mul(sized(result, [*sizes_of(q)[:3], sizes_of(v)[3]]), op.Div(highest, highest))


def _swap_last_axes(op: Builder, x: ir.Value) -> ir.Value:
    node: Any = made_by(x, "Transpose")
    source, order = (
        (node.inputs[0], list(attribute(node, "perm", [3, 2, 1, 0]))) if node else (x, [0, 1, 2, 3])
    )
    order = [order[axis] for axis in _SWAPPED]
    return source if order == sorted(order) else op.Transpose(source, perm=order)


def _adding_is_filling(op: Builder, scores: _Scores) -> ir.Value:
    """Filling also hides a score that is NaN or huge, and evens out a row that is all masked."""
    q, keys = (op.cast(x, DType.FLOAT) for x in scores.nodes[0].inputs)
    source: Any = made_by(keys, "Transpose")
    squares = [op.ReduceSumSquare(x, keepdims=0) for x in (q, source.inputs[0] if source else keys)]
    limit = min(-_fill_of(scores.fill) / 2 / scores.scale, scores.nodes[0].outputs[0].dtype.max, 1e18)
    is_bounded = op.Less(op.Mul(*squares), float(limit) ** 2)  # by Cauchy and Schwarz, every score is then
    flags, first, _ = scores.fill.inputs
    kept = op.cast(flags if number(first) is None else op.Not(flags), DType.FLOAT)
    each_row = op.ReduceMax(kept, [-1]) if rank(kept) else kept
    return op.And(is_bounded, op.Greater(op.ReduceMin(each_row, keepdims=0), 0))


def _as_written(op: Builder, nodes: list[Any]) -> list[ir.Value]:
    copies: dict[Any, ir.Value] = {}
    for node in nodes:
        results = op.like(node, *(copies.get(x, x) for x in node.inputs))
        copies[node.outputs[0]] = sized(results[0], dims(node.outputs[0]))
    return results
