"""Stores what the graph would compute from weights alone, where the file does not grow by it.

Quantizers and fusers take a layer only if its weight is a plain initializer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import onnx_ir as ir

from exportsafe.graph.formulas import Computed, Formula, formula_of, size_in_bytes
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import attribute, attribute_key, integers, is_constant, made_by, opset_of, walk

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_LAYOUT = frozenset({"Concat", "Flatten", "Gather", "Reshape", "Slice", "Split"})
_LAYOUT |= {"Squeeze", "Transpose", "Unsqueeze"}
# Folded only on the way to a product, so that other weights keep their names and values.
_ARITHMETIC = frozenset({"Add", "Cast", "Div", "MatMul", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub"})
_ARITHMETIC |= {"ReduceL2", "ReduceMean", "ReduceSum", "Sum"}
_LONGEST_FORMULA = 32
_SPARE_BYTES = 1024
_Readers = list[tuple[ir.Node, int]]


def fold_weights(model: ir.Model) -> None:
    """Runs last, on a graph whose values are annotated."""
    formulas = _formulas(model.graph)
    folded = _folded_nodes(formulas)
    readers: dict[Formula, _Readers] = defaultdict(list)
    likes: dict[Formula, ir.Value] = {}
    for value, formula in formulas.items():
        outside = [use for use in value.uses() if use.node not in folded]
        if outside and value.producer() in folded:
            readers[formula] += outside
            likes[formula] = value
    by_weight: dict[ir.Value, list[Formula]] = defaultdict(list)
    for formula in readers:
        by_weight[formula.sources[0]].append(formula)
    for weight, group in by_weight.items():
        sources = {source for formula in group for source in formula.sources}
        freed = [source for source in sources if all(use.node in folded for use in source.uses())]
        growth = sum(size_in_bytes(likes[x]) for x in group) - sum(map(size_in_bytes, freed))
        others = [(node, index) for node, index in weight.uses() if node not in folded]
        is_small = growth <= _SPARE_BYTES and not any(_is_wider(likes[x], weight) for x in group)
        if _turns_round(group, readers[group[0]], others) if others else is_small:
            for formula in group:
                stored = _store(model, formula, likes[formula])
                for node, index in readers[formula]:
                    node.replace_input_with(index, stored)
            if others:
                _read_through_transpose(model.graph, stored, weight, others)
    if readers:
        tidy(model)


def unfold_weights(model: ir.Model) -> None:
    """Undoes `fold_weights`, so that each initializer has the model's name and value again."""
    graph = model.graph
    copies: dict[ir.Value, ir.Value] = {}
    nodes: list[ir.Node] = []

    def read(source: ir.Value) -> ir.Value:
        if formula := formula_of(source):
            return formula.reduce(read, emit)
        if source not in copies:
            copies[source] = ir.Value(
                name=source.name, type=source.type, shape=source.shape, const_value=source.const_value
            )
            copies[source].meta.update(source.meta)
        return copies[source]

    def emit(step: Formula, operands: list[Any]) -> ir.Value:
        nodes.append(ir.Node("", step.op_type, operands, step.attributes, num_outputs=step.outputs))
        return nodes[-1].outputs[step.index]

    for stored in [value for value in graph.initializers.values() if formula_of(value)]:
        ir.convenience.replace_all_uses_with(stored, read(stored))
    if nodes:
        graph.insert_before(graph[0], nodes)
        for copy in copies.values():
            if copy.name in graph.initializers and not copy.meta.get("literal"):
                ir.convenience.replace_all_uses_with(copy, graph.initializers[str(copy.name)])
            elif not copy.meta.get("literal"):
                graph.register_initializer(copy)
        tidy(model)


def _formulas(graph: ir.Graph) -> dict[ir.Value, Formula]:
    """For each value that depends on constants alone. Equal ones in different subgraphs share a formula."""
    found: dict[ir.Value, Formula] = {}
    distinct: dict[Hashable, Formula] = {}
    lengths: dict[Any, int] = {}
    for node in walk(graph):
        if not all(value is None or value in found or is_constant(value) for value in node.inputs):
            continue
        operands = tuple(found.get(value, value) for value in node.inputs)  # type: ignore[arg-type]
        length = 1 + max((lengths.get(x, 0) for x in operands), default=0)
        for index, output in enumerate(
            node.outputs if length <= _LONGEST_FORMULA and is_foldable(node) else ()
        ):
            new = Formula(node.op_type, tuple(node.attributes.values()), operands, len(node.outputs), index)
            key = node.op_type, attribute_key(node), operands, new.outputs, index
            found[output] = distinct.setdefault(key, new)
            lengths[found[output]] = length
    return found


def is_foldable(node: Any) -> bool:
    if node.domain or node.op_type not in _LAYOUT | _ARITHMETIC or "own" in node.meta:
        return False
    for value in (node.inputs[0], *node.outputs):
        is_float = value.dtype is not None and value.dtype.is_floating_point() and value.dtype.bitwidth >= 16
        if not is_float or value.shape is None or not value.shape.is_static() or value.is_graph_output():
            return False
    if node.op_type != "Gather":
        return True
    length, indices = node.inputs[0].shape[attribute(node, "axis", 0)], integers(node.inputs[1])
    return indices is not None and all(-length <= i < length for i in indices)  # else it fails, if it runs


def _folded_nodes(formulas: dict[ir.Value, Formula]) -> set[Any]:
    """Those that only move weights about, and all that lead to an operand of a product."""
    folded: set[Any] = set()
    pending: list[Any] = []
    for value in formulas:
        node: Any = value.producer()
        if node.op_type in _LAYOUT and all(v not in formulas or v.producer() in folded for v in node.inputs):
            folded.add(node)
        if any(user.op_type in _PRODUCTS and user.outputs[0] not in formulas for user, _ in value.uses()):
            is_widened = made_by(value, "Cast") and _is_wider(value, node.inputs[0])
            pending.append(node.inputs[0] if is_widened else value)
    while pending:
        value = pending.pop()
        if value in formulas and value.producer() not in folded:
            folded.add(value.producer())
            pending += value.producer().inputs
    return folded


def _is_wider(value: Any, source: Any) -> bool:
    return bool(value.dtype.bitwidth > source.dtype.bitwidth)


def _turns_round(group: list[Formula], readers: _Readers, others: _Readers) -> bool:
    """Whether a shared matrix, such as a tied embedding, serves the products better as its transpose."""
    formula, weight = group[0], group[0].sources[0]
    is_transpose = len(group) == 1 and formula.op_type == "Transpose" and formula.operands == (weight,)
    return (
        is_transpose
        and len(weight.shape or ()) == 2
        and any(node.op_type == "MatMul" for node, _ in readers)
        and not any(node.op_type == "MatMul" for node, _ in others)
    )


def _store(model: ir.Model, formula: Formula, like: ir.Value) -> ir.Value:
    name = f"{formula.sources[0].name}.folded"
    while name in model.graph.initializers:
        name += "_"
    stored = ir.Value(name=name, type=like.type, shape=like.shape)
    stored.const_value = Computed(formula, like, opset_of(model))
    model.graph.register_initializer(stored)
    return stored


def _read_through_transpose(
    graph: ir.Graph, stored: ir.Value, weight: ir.Value, readers: Iterable[tuple[ir.Node, int]]
) -> None:
    back = ir.node("Transpose", [stored], {"perm": [1, 0]})
    back.outputs[0].type, back.outputs[0].shape = weight.type, weight.shape
    graph.insert_before(graph[0], back)
    for node, index in readers:
        if node.op_type == "Gemm" and index < 2:
            flag = ("transA", "transB")[index]
            node.attributes[flag] = ir.AttrInt64(flag, 1 - attribute(node, flag, 0))
        node.replace_input_with(index, stored if node.op_type == "Gemm" and index < 2 else back.outputs[0])
