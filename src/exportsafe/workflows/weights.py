"""The weights of a finished graph: storing rearranged ones, replacing them, and those without data."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx_ir as ir
import torch

from exportsafe.graph.editing import replace
from exportsafe.graph.formulas import formula_of
from exportsafe.graph.tidying import tidy
from exportsafe.graph.values import is_constant, is_weight, walk
from exportsafe.structure import STATE_IN, STATE_START
from exportsafe.structure.nodes import has_data
from exportsafe.targets.narrowing import NARROWED
from exportsafe.tracing.aten.weights import REARRANGEMENT, Rearrangement
from exportsafe.tracing.to_onnx import WEIGHT_NAME, onnx_tensor


def _with_sources(values: Iterable[ir.Value]) -> list[ir.Value]:
    """The values, and the weights that the file stores them in place of."""
    found: list[ir.Value] = []
    for value in values:
        plan = formula_of(value) or value.meta.get(REARRANGEMENT)
        found += [value, *_with_sources(plan.sources if plan else ())]
    return found


def without_data(model: ir.Model) -> list[ir.Value]:
    return _lacking(model.graph.initializers.values())


def _lacking(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [x for x in _with_sources(values) if not has_data(getattr(x.const_value, "raw", None))]


@contextlib.contextmanager
def hidden_from_passes(model: ir.Model) -> Iterator[None]:
    """Makes inputs of the weights without data meanwhile, as no pass reads an input's default."""
    hidden = [x for x in model.graph.initializers.values() if _lacking([x]) and not x.is_graph_input()]
    model.graph.inputs.extend(hidden)
    try:
        yield
    finally:
        for value in hidden:
            model.graph.inputs.remove(value)
    if hidden:
        tidy(model)


def store_rearranged(model: ir.Model) -> None:
    """Computes now what the graph would compute from weights alone, to put them in an operator's layout."""
    stored: dict[Any, ir.Value] = {}
    for node in list(walk(model.graph)):
        plan = node.meta.get(REARRANGEMENT)
        if plan is None or not all(is_constant(value) and is_weight(value) for value in plan.sources):
            continue
        key = plan.layout, plan.sources
        if key not in stored:
            name, like = f"{plan.sources[0].name}.rearranged", node.outputs[0]
            while name in model.graph.initializers:
                name += "_"
            stored[key] = ir.Value(name=name, type=like.type, shape=like.shape)
            stored[key].const_value, stored[key].meta[REARRANGEMENT] = _arranged(plan, name), plan
            model.graph.register_initializer(stored[key])
        replace(node, [stored[key]])


def _arranged(plan: Rearrangement, name: str | None) -> ir.TensorProtocol:
    return onnx_tensor(plan.arrange(*(value.const_value.raw for value in plan.sources)).contiguous(), name)


def apply_weights(model: ir.Model, state_dict: Mapping[str, torch.Tensor]) -> None:
    """Changes nothing unless every weight fits."""
    values = [x for x in _with_sources(model.graph.initializers.values()) if not x.meta.get("literal")]
    plans = {value: value.meta[REARRANGEMENT] for value in values if REARRANGEMENT in value.meta}
    by_name = {value.name: value for value in values}
    by_name |= {
        value.meta.get(WEIGHT_NAME, str(value.name).removeprefix(STATE_IN).removeprefix(STATE_START)): value
        for value in values
    }
    changes = {}
    for name, tensor in state_dict.items():
        if name in by_name:
            changes[by_name[name]] = _fitted(name, tensor, by_name[name])
        else:
            text = f"Weight {name!r} not found in the model, so it was not applied"
            warnings.warn(text, torch.onnx.errors.OnnxExporterWarning, stacklevel=3)
    for value, content in changes.items():
        value.const_value = content
    for value, plan in plans.items():
        if value not in changes and not changes.keys().isdisjoint(plan.sources):
            value.const_value = _arranged(plan, value.name)


def _fitted(name: str, tensor: torch.Tensor, value: Any) -> ir.TensorProtocol:
    """In the graph's dtype, as `load_state_dict` would convert it."""
    tensor = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    old = value.const_value
    expected = list((value.shape if value.is_graph_input() else old.shape).dims)
    if len(expected) != tensor.ndim or any(
        isinstance(size, int) and size != given for size, given in zip(expected, tensor.shape, strict=True)
    ):
        raise ValueError(
            f"the weight {name!r} has shape {list(tensor.shape)}, but the graph needs {expected}"
        )
    like, tensor = getattr(old, "raw", None), tensor.float() if NARROWED in value.meta else tensor
    content = onnx_tensor(tensor.to(like.dtype) if isinstance(like, torch.Tensor) else tensor, value.name)
    if content.dtype != old.dtype:
        raise ValueError(f"the weight {name!r} is {content.dtype}, but the graph needs {old.dtype}")
    return content
