"""Gives an Attention node the work around it: repeating heads, growing the cache, splitting into heads."""

from __future__ import annotations

import itertools
from typing import Any

import onnx_ir as ir

from exportsafe.graph.editing import Builder, Replacement, replace
from exportsafe.graph.fusions.matching import (
    HEADS_FIRST,
    either_way,
    is_private,
    merge_heads,
    same_sizes,
    sized,
    sizes_of,
    transposed,
    unrepeated,
)
from exportsafe.graph.values import attribute, dims, made_by, nested, never_empty, operand, rank


def with_grouped_heads(op: Builder, node: Any) -> Replacement:
    q, k, v, *rest = node.inputs
    keys, values = unrepeated(k), unrepeated(v)
    if keys is None or values is None or keys.shape[1] != values.shape[1] or any(rest[1:]):
        return None
    return op.again(q, keys, values, *rest)


def with_cache(op: Builder, node: Any) -> Replacement:
    """With a past, the operator counts causal positions from its end, which torch does not."""
    q, k, v, *rest = node.inputs
    joins: list[Any] = [made_by(x, "Concat") for x in (k, v)]
    if any(rest[1:]) or len(node.outputs) > 1 or attribute(node, "is_causal", 0) or k is v:
        return None
    if not all(join and _appends(join) and join.graph is node.graph for join in joins):
        return None
    (past_keys, keys), (past_values, values) = (join.inputs for join in joins)
    followers = _followers(joins, node)
    if followers is None or not same_sizes(sizes_of(keys)[:3], sizes_of(values)[:3]):
        return None
    node.resize_outputs(3)
    result, *present = op.again(q, keys, values, operand(node, 3), past_keys, past_values)
    for join, grown in zip(joins, present, strict=True):
        join.op_type = "Identity"
        join.attributes.clear()
        join.resize_inputs(1)
        join.replace_input_with(0, sized(grown, dims(join.outputs[0])))
    node.graph.remove([*joins, *followers])
    node.graph.insert_after(node, [*joins, *followers])
    return result


def factor_after_merging(op: Builder, node: Any) -> Replacement:
    """A factor for each query, such as 0 where it sees no key, waits until the heads are merged."""
    by_head = _merged(node)
    for x, factor in either_way(by_head, "Mul") if by_head and is_private(by_head) else ():
        sizes = sizes_of(factor)
        if same_sizes(dims(x), dims(by_head)) and len(sizes) == 4 and sizes[1] == sizes[3] == 1:
            merged = op.again(op.Transpose(x, perm=HEADS_FIRST), node.inputs[1])[0]
            return op.Mul(sized(merged, dims(node.outputs[0])), op.Squeeze(factor, [1]))
    return None


def with_merged_heads(op: Builder, merge: Any) -> Replacement:
    """On operands of rank 3, the operator needs no Transpose."""
    result = _merged(merge)
    node: Any = made_by(result, "Attention")
    if node is None or "own" in node.meta or not is_private(result) or node.graph is not merge.graph:
        return None
    operands = [transposed(x, HEADS_FIRST) for x in node.inputs[:3]]
    if not all(x and never_empty((dims(x) or [None] * 3)[2:]) for x in operands):
        return None
    inner = Builder(node, op.inference)
    heads = {"q_num_heads": operands[0].shape[2], "kv_num_heads": operands[1].shape[2]}
    merged, *present = inner.again(*(merge_heads(inner, x) for x in operands), *node.inputs[3:], **heads)
    replace(node, [None, *present], inner.nodes)
    return sized(merged, dims(merge.outputs[0]))


def _merged(reshape: Any) -> Any:
    """The [batch, heads, length, width] of which this makes [batch, length, heads * width]."""
    x = transposed(reshape.inputs[0], HEADS_FIRST)
    sizes: Any = dims(x)
    if sizes is None or not never_empty(sizes[1::2]) or not is_private(reshape.inputs[0]):
        return None
    return x if same_sizes(dims(reshape.outputs[0]), [sizes[0], sizes[2], sizes[1] * sizes[3]]) else None


def _appends(join: Any) -> bool:
    return (
        len(join.inputs) == 2
        and attribute(join, "axis") in (2, -2)
        and all(rank(x) == 4 for x in join.inputs)
    )


def _followers(joins: list[Any], attention: Any) -> list[ir.Node] | None:
    """What reads the grown cache before the attention. None if the attention needs any of it."""
    grown = {join.outputs[0] for join in joins}
    found: list[ir.Node] = []
    for node in itertools.takewhile(lambda node: node is not attention, attention.graph):
        if any(x in grown for reader in (node, *nested(node)) for x in reader.inputs):
            found.append(node)
            grown.update(node.outputs)
    others = [attention.inputs[0], *attention.inputs[3:], *(x for join in joins for x in join.inputs)]
    return None if grown.intersection(others) else found
