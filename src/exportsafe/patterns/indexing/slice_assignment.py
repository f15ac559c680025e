from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns.indexing._shared.layout import require_shape
from exportsafe.patterns.indexing._shared.slices import assign_fixed, is_idle, scatter_pays, scattered
from exportsafe.rules import Pattern, is_static, known, onnx_op, same_value, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "slice-assignment",
    title="Assigning to a slice",
    cause="Each write transposes the whole tensor twice around a scatter.",
    cure="The parts are joined once, however many writes made them, or rows are written in place.",
)


@PATTERN.rewrites("select_scatter")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    dim, src = wrap_dim(dim, x.ndim), src.to(x.dtype)
    require_shape(src.shape, aten.select(x, dim, index).shape, "the source must have the shape of the slice")
    if is_idle(x, src, dim, (index,)):
        return x.clone()
    if is_static(index, x.shape[dim]):
        start = index % x.shape[dim]
        return assign_fixed(x, src, dim, (index,), range(start, start + 1))
    return scattered(x, src.unsqueeze(dim), dim, torch.full((1,), index, device=x.device))


@PATTERN.rewrites("slice_scatter")
def slice_scatter(x: Tensor, src: Tensor, dim: int, start: Any, end: Any, step: Any) -> Any:
    dim, src, bounds = wrap_dim(dim, x.ndim), src.to(x.dtype), (start, end, step)
    old = aten.slice(x, dim, *bounds)
    require_shape(src.shape, old.shape, "the source must have the shape of the slice")
    if same_value(old, x):
        return src.clone()
    if is_idle(x, src, dim, bounds):
        return x.clone()
    if is_static(x.shape[dim], *bounds) and step == 1:
        return assign_fixed(x, src, dim, bounds, range(x.shape[dim])[start:end])
    if not known(step == 1) or scatter_pays(x, dim, src.shape[dim]):
        return scattered(x, src, dim, aten.slice(steps(x.shape[dim], x), 0, *bounds))
    head = aten.slice(x, dim, 0, 0 if start is None else start)
    stop = head.shape[dim] + src.shape[dim]
    tail = onnx_op("Slice", x, [stop], [x.shape[dim]], [dim], shape=replaced(x.shape, dim, None))
    parts = [head, src, tail][known(head.shape[dim] == 0) : 2 if end is None else 3]
    return onnx_op("Concat", *parts, axis=dim, shape=x.shape)
