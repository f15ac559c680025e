"""Makes every node one that the target loads and computes rightly."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from exportsafe.graph import kernels
from exportsafe.graph.editing import Builder, Replacement, Rule, apply, prepare, sweep
from exportsafe.graph.fusions import Scope, fuse
from exportsafe.graph.inference import Inference
from exportsafe.graph.opsets import convert
from exportsafe.graph.simplifications import SEQUENCE_READERS, cast_like
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import (
    RANDOM_OPS,
    DType,
    attribute,
    dtype_name,
    nested,
    operand,
    opset_of,
    subgraphs,
    typed_slots,
)
from exportsafe.graph.weight_folding import fold_weights
from exportsafe.targets.expansions import expansion_for
from exportsafe.targets.narrowing import narrow_float64
from exportsafe.targets.onnxruntime.check_placement import move_tie
from exportsafe.targets.onnxruntime.cpu import CPU
from exportsafe.targets.onnxruntime.quantizer_veils import veil_formulas
from exportsafe.targets.onnxruntime.random_draws import Draws
from exportsafe.targets.precision import lost_digits
from exportsafe.targets.record import Kernels, Refusal, Target

# The opset that rewrites are written in.
_REWRITE_OPSET = 18
_ALLOWZERO_OPSET = 14
_LOST = "lost digits"
_WIDER = {
    DType.BOOL: (DType.UINT8, DType.INT32, DType.INT64),
    DType.INT8: (DType.INT32, DType.INT64),
    DType.UINT8: (DType.INT32, DType.INT64),
    DType.INT16: (DType.INT32, DType.INT64),
    DType.UINT16: (DType.INT32, DType.INT64),
    DType.INT32: (DType.INT64,),
    DType.UINT32: (DType.INT64,),
    DType.FLOAT16: (DType.FLOAT,),
    DType.BFLOAT16: (DType.FLOAT,),
}
# These give the same bits whether 64-bit integers are read as signed or not.
_SIGN_BLIND = frozenset(
    [
        "CumSum",
        "Einsum",
        "Neg",
        "NonZero",
        "OneHot",
        "Range",
        "ReduceProd",
        "ReduceSum",
        "SplitToSequence",
        "Trilu",
        "Where",
    ]
)
# These only pick among their operands' values, so a float that holds the integers is as good.
_SELECTING = frozenset(
    [
        "DepthToSpace",
        "GlobalMaxPool",
        "Hardmax",
        "IsInf",
        "IsNaN",
        "MaxPool",
        "MaxUnpool",
        "NonZero",
        "SpaceToDepth",
        "Unique",
    ]
)
_DTYPE_ATTRIBUTE_OPS = frozenset(
    ["Bernoulli", "EyeLike", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def legalize(model: ir.Model, target: Target = CPU, assume_finite: bool = False) -> list[str]:
    """Rewrites the model in place, and returns a note for each node that loses precision."""
    prepare(model)
    legalizer = _Legalizer(model, target, assume_finite)
    if not target.has_float64:
        legalizer.notes += narrow_float64(model, legalizer.inference, target.title)
        model.meta[_LOST] = lost_digits(model, target.title)
    legalizer.notes += [note for step in target.before for note in step(model)]
    sweep(model.graph, legalizer.inference, legalizer.visit)
    legalizer.notes += [note for step in target.after for note in step(model)]
    if target.fast_paths:
        sweep(model.graph, legalizer.inference, legalizer.take_fast_path)
    if legalizer.opset >= _ALLOWZERO_OPSET:
        move_tie(model.graph, legalizer.inference)
    tidy(model)
    return legalizer.notes


def fuse_layers(model: ir.Model, target: Target, assume_finite: bool, keep_weights: bool = False) -> None:
    """Into the operators that the target has fast kernels for. Runs on an optimized graph."""
    opset, runs = opset_of(model), target.runs_fast or target.runs

    def has_kernel(node: ir.Node) -> bool:
        return node.op_type not in target.lacks and runs(node, kernels.binding(node, opset), opset)

    fuse(model, Scope(model.graph.inputs, has_kernel, keep_weights, assume_finite, target.tuned_for_cpu))


def prepare_for_tools(model: ir.Model, target: Target) -> None:
    """The last step: the weights of layers become plain initializers, and nothing else looks like one."""
    fold_weights(model)
    if target.tuned_for_cpu:
        veil_formulas(model)


def refusals(model: ir.Model, target: Target) -> list[Refusal]:
    """What the target cannot take of a model that has just been legalized, beyond single kernels."""
    return [*model.meta.pop(_LOST, ()), *target.refusals(model)]


def unsupported(model: ir.Model, target: Target = CPU) -> list[ir.Node]:
    """The standard nodes that the target has no kernel for. Only adds annotations to the model."""
    opset, found = opset_of(model), []

    def visit(node: ir.Node) -> None:
        bound = kernels.binding(node, opset)
        # Runtimes widen float16 by themselves.
        widened: kernels.Binding = {
            slot: DType.FLOAT if dtype == DType.FLOAT16 else dtype for slot, dtype in bound.items()
        }
        if not any(target.runs(node, choice, opset) for choice in (bound, widened)):
            found.append(node)

    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        sweep(graph, Inference(opset), visit)
    return found


class _Legalizer:
    def __init__(self, model: ir.Model, target: Target, assume_finite: bool) -> None:
        self.opset, self.target = opset_of(model), target
        self.workarounds = [target.workarounds] if assume_finite else [target.guards, target.workarounds]
        self.inference = Inference(self.opset)
        self._draws = Draws(model)
        self._rewrite_inference = Inference(_REWRITE_OPSET)
        self.notes: list[str] = []

    def visit(self, node: ir.Node) -> None:
        """The nodes that replace this one are visited next, so a rewrite need not mind their dtypes."""
        if node.op_type == "CastLike":
            apply(cast_like, node, self.inference)
        elif node.op_type in ("SequenceAt", "ConcatFromSequence") and _reads_widened_sequence(node):
            apply(_narrow_result, node, self.inference)
        elif node.op_type in RANDOM_OPS and self._repair(self._draws.separate, node):
            return
        elif node.op_type != "Cast":
            self._make_runnable(node)
        else:
            self._repair(self.target.workarounds.get("Cast"), node)

    def take_fast_path(self, node: ir.Node) -> None:
        self._rewrite(self.target.fast_paths.get(node.op_type), node)

    def _make_runnable(self, node: ir.Node) -> None:
        target, bound, first = self.target, kernels.binding(node, self.opset), operand(node, 0)
        dtype = None if first is None else first.dtype
        for runs in filter(None, (target.runs_fast, target.runs)):
            if runs(node, bound, self.opset):
                for table in self.workarounds if dtype is not None else ():
                    if self._repair(table.get(node.op_type), node):
                        break
                return
            # Flipping all the bits of a widened flag would leave it set.
            if node.op_type != "BitwiseNot" and self._retype(node, bound, runs, exact=True):
                return
            if self._rewrite(target.expansions.get(node.op_type), node) is not None:
                return
        if self._rewrite(expansion_for(node.op_type, dtype), node) is None:
            self._retype(node, bound, target.runs, exact=False)

    def _repair(self, rule: Rule | None, node: ir.Node) -> bool:
        """A repair may use the operator that it repairs, which is then left alone."""
        return not node.meta.get("repaired") and self._rewrite(rule, node, final=True) is not None

    def _rewrite(self, rule: Rule | None, node: ir.Node, final: bool = False) -> list[ir.Node] | None:
        added = None if rule is None else apply(rule, node, self._rewrite_inference)
        for new in added or ():
            if final and new.op_type == node.op_type:
                new.meta.setdefault("repaired", True)
            for each in (*nested(new), new):
                convert(each, _REWRITE_OPSET, self.opset)
        return added

    def _retype(self, node: ir.Node, bound: kernels.Binding, runs: Kernels, exact: bool) -> bool:
        """Computes in the nearest types that run. As few type variables change as possible."""
        if not _can_change_dtype(node):
            return False
        options = [(dtype, *_substitutes(node.op_type, dtype, exact)) for dtype in bound.values()]
        choices = [dict(zip(bound, choice, strict=True)) for choice in itertools.product(*options)]
        choices.sort(key=lambda choice: sum(choice[slot] != bound[slot] for slot in bound))
        chosen = next((c for c in choices if runs(node, c, self.opset)), None)
        if chosen is None:
            return False
        lost = [s for s in bound if chosen[s] not in (bound[s], *_substitutes(node.op_type, bound[s], True))]
        if lost:
            dtype, used = dtype_name(bound[lost[0]]), dtype_name(chosen[lost[0]])
            lack = f"{self.target.title} has no {dtype} kernel for {node.op_type}"
            self.notes.append(f"{lack}: it is computed in {used}, and precision is lost")
        apply(functools.partial(self._cast_around, bound, chosen), node, self.inference)
        return True

    def _cast_around(
        self, bound: kernels.Binding, chosen: kernels.Binding, op: Builder, node: Any
    ) -> Replacement:
        inputs, outputs = typed_slots(node, self.opset)
        operands = [v and op.cast(v, chosen.get(slot)) for slot, v in zip(inputs, node.inputs, strict=True)]
        changes: dict[str, Any] = {}
        if node.op_type == "ConstantOfShape":
            changes["value"] = ir.Tensor(attribute(node, "value").numpy().astype(chosen["T2"].numpy()))
        if node.op_type in _DTYPE_ATTRIBUTE_OPS and outputs[0] in chosen:
            changes["dtype"] = chosen[outputs[0]]
        results = op.again(*operands, **changes)
        if node.op_type == "SplitToSequence":
            results[0].meta["element_dtype"] = bound["T"]  # its readers cast back
            return results
        for slot, result in zip(outputs, results, strict=True):
            if slot in chosen:
                result.type = ir.TensorType(chosen[slot])
        return [op.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def _can_change_dtype(node: ir.Node) -> bool:
    """No operator casts a sequence, so one is widened only if all that uses it takes tensors out."""
    if node.op_type == "SplitToSequence":
        readers = all(use.node.op_type in SEQUENCE_READERS for use in node.outputs[0].uses())
        return readers and not node.outputs[0].is_graph_output()
    types = [value.type for value in (*node.inputs, *node.outputs) if value is not None and value.type]
    return not subgraphs(node) and all(isinstance(kind, ir.TensorType) for kind in types)


def _reads_widened_sequence(node: Any) -> bool:
    return "element_dtype" in node.inputs[0].meta and not node.meta.get("narrowed")


def _narrow_result(op: Builder, node: Any) -> Replacement:
    node.meta["narrowed"] = True
    return op.cast(op.again(*node.inputs)[0], node.inputs[0].meta["element_dtype"])


def _substitutes(op_type: str, dtype: ir.DataType, exact: bool) -> Iterator[ir.DataType]:
    yield from _WIDER.get(dtype, ())
    if dtype == DType.UINT64 and op_type in _SIGN_BLIND:
        yield DType.INT64
    if dtype.is_integer() or dtype == DType.BOOL:
        tests_only = op_type in ("IsInf", "IsNaN", "NonZero")
        if exact and op_type in _SELECTING:
            if dtype.bitwidth <= 16 or tests_only:
                yield DType.FLOAT
            if dtype.bitwidth <= 32:
                yield DType.DOUBLE
        elif not exact:
            yield from (DType.DOUBLE, DType.FLOAT)
    elif dtype == DType.DOUBLE and not exact:
        yield DType.FLOAT
