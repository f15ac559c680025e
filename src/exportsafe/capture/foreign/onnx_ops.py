"""`torch.onnx.ops`: the ONNX nodes that a model asks for by name."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from exportsafe.capture.foreign.symbolic import standard_version
from exportsafe.compat import dispatch, onnx_ops
from exportsafe.compat.dispatch import OpOverload
from exportsafe.tracing.aten.shape_inference import infer
from exportsafe.tracing.core.program import argument_leaves, map_arguments
from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.primitives import known, onnx_op, onnx_outputs, opset
from exportsafe.tracing.to_onnx import OwnNode

Tensor = torch.Tensor
_FUSED_OPSET = 23
_FUSED_DTYPES = (torch.float32, torch.float16)


def _symbolic(op: OpOverload, inputs: list[Tensor | None], op_type: str, dtypes: Any, **options: Any) -> Any:
    """Recorded even if the inputs are constant: the operator itself computes only zeros."""
    trace, domain, version = current(), options.get("domain", ""), options.get("version")
    if domain in ("", "ai.onnx"):
        domain, version = "", standard_version(op_type, max(opset(), version or 0))
    node = OwnNode(
        domain,
        op_type,
        onnx_ops.symbolic_attributes(options),
        version,
        onnx_ops.symbolic_metadata(options),
        onnx_dtypes=argument_leaves(dtypes),
    )
    metas = infer(trace, op, (inputs, op_type, dtypes), options)
    values = [None if x is None else value_of(x) for x in inputs]
    while values and values[-1] is None:
        values.pop()
    results = iter(node.record(trace, values, argument_leaves(metas)))
    return map_arguments(lambda _: as_tensor(next(results)), metas)


def _written_out(op: OpOverload, *args: Any, **options: Any) -> Any:
    """torch's own formula, which checks the arguments. What no result needs of it is dropped."""
    return current().frontend.convert(dispatch.python_kernel(op))(*args, **options)


def _rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None, **options: Any
) -> Tensor:
    result = _written_out(onnx_ops.ROTARY_EMBEDDING, x, cos, sin, positions, **options)
    if opset() < _FUSED_OPSET or x.dtype not in _FUSED_DTYPES or not x.dtype == cos.dtype == sin.dtype:
        return result
    inputs = [x, cos, sin] if positions is None else [x, cos, sin, positions.long()]
    attributes: dict[str, Any] = {name: int(value) for name, value in options.items()}
    return onnx_op("RotaryEmbedding", *inputs, version=_FUSED_OPSET, **attributes)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    inputs = [query, key, value, mask, past_key, past_value]
    results = tuple(_written_out(onnx_ops.ATTENTION, *inputs, **options))
    has_past, scores = past_key is not None, results[3]
    if opset() < _FUSED_OPSET or query.dtype not in _FUSED_DTYPES:
        return results
    # torch's formula and the node differ in where a causal mask starts after a past, in whether the cap
    # comes before the mask, and in what a query gets that a boolean mask hides every key from.
    is_causal, is_capped = options.get("is_causal"), options.get("softcap")
    if (is_causal and (has_past or mask is not None)) or (is_capped and (is_causal or mask is not None)):
        return results
    if mask is not None:
        covers = mask.ndim >= 2 and all(known(mask.shape[i] == scores.shape[i]) for i in (-2, -1))
        if mask.dtype != query.dtype or not covers:
            return results
    attributes = {
        name: int(given) if isinstance(given, bool) else given
        for name, given in options.items()
        if given is not None and name != "qk_matmul_output_mode" and (query.ndim == 3 or "heads" not in name)
    }
    outputs = [(x.dtype, x.shape) for x in results[: 3 if has_past else 1]]
    inputs = inputs if has_past else inputs[: 3 if mask is None else 4]
    fused = onnx_outputs("Attention", *inputs, outputs=outputs, version=_FUSED_OPSET, **attributes)
    return *fused, *results[len(fused) :]


OPERATORS: dict[Any, Callable[..., Any]] = {
    **{op: functools.partial(_symbolic, op) for op in onnx_ops.SYMBOLIC},
    onnx_ops.ATTENTION: _attention,
    onnx_ops.ROTARY_EMBEDDING: _rotary_embedding,
}
