from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import working_dtype
from exportsafe.patterns.layers._shared.tracer import stacked_by_loop
from exportsafe.rules import (
    ExportError,
    Pattern,
    capabilities,
    check,
    computed_list,
    concatenate,
    is_static,
    onnx_op,
    onnx_outputs,
    produced_by,
)

aten = torch.ops.aten
PATTERN = Pattern(
    "grouped-product",
    title="grouped_mm, as in a mixture of experts",
    cause="ONNX has no product of groups whose sizes depend on the data.",
    cure="The rows are split at the offsets, and each group has a product of its own, which costs nothing "
    "if the group is empty. Rows past the last offset, which torch leaves uninitialised, are 0.",
)


def _edges(offsets: Tensor, length: Any) -> Tensor:
    """0 and the end of each group. As in a slice, an offset may lie past the end."""
    edges = torch.cat([offsets.new_zeros(1), offsets])
    check((edges[1:] >= edges[:-1]).all(), "grouped_mm: the offsets must rise from 0")
    return edges.clamp(max=length).long()


def _stretch(x: Tensor, edges: Tensor, group: Any) -> Tensor:
    start, stop = (onnx_op("Gather", edges, [index], shape=[1]) for index in (group, group + 1))
    return onnx_op("Slice", x, start, stop, shape=[None, x.shape[1]])


def _multiplier(matrices: Tensor) -> Callable[[Tensor, Any], Tensor]:
    """Multiplies rows by one of the matrices. Weights that the model transposes are read as they lie."""
    op, args, _ = produced_by(matrices)
    is_transposed = op is aten.transpose.int and {args[1] % 3, args[2] % 3} == {1, 2}
    stored = args[0] if is_transposed else matrices

    def multiply(rows: Tensor, group: Any) -> Tensor:
        matrix = onnx_op("Gather", stored, group, shape=stored.shape[1:]).to(rows.dtype)
        shape = [rows.shape[0], matrices.shape[2]]
        return onnx_op("Gemm", rows, matrix, shape=shape, transB=int(is_transposed))

    return multiply


def _by_rows(a: Tensor, matrices: Tensor, offsets: Tensor) -> Tensor:
    """Each stretch of the rows of `a`, times its own matrix."""
    (length, depth), (count, _, width) = a.shape, matrices.shape
    check(offsets.shape[0] == count, "grouped_mm: there must be one offset for each matrix")
    edges, multiply = _edges(offsets, length), _multiplier(matrices)
    spare = length - edges[-1:]
    zeros = onnx_op(
        "Expand", a.new_zeros(()), torch.cat([spare, spare.new_full([1], width)]), shape=[None, width]
    )
    if not is_static(count):
        products = computed_list(count, lambda group: multiply(_stretch(a, edges, group), group))
        return concatenate([*products, zeros], 0, new_axis=False).reshape(length, width)
    # Without a Loop, a runtime cuts out and packs each expert's weights once, as it loads the file.
    sizes = torch.cat([edges[1:] - edges[:-1], spare])
    groups = onnx_outputs("Split", a, sizes, outputs=[(a.dtype, [None, depth])] * (count + 1))
    products = [multiply(groups[group], group) for group in range(count)]
    return onnx_op("Concat", *products, zeros, shape=[length, width], axis=0)


def _by_depth(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """One product for each stretch of the axis that is summed over."""
    edges, columns = _edges(offsets, b.shape[0]), a.mT

    def product(group: Any) -> Tensor:
        left, right = _stretch(columns, edges, group), _stretch(b, edges, group)
        return onnx_op("MatMul", left.mT, right, shape=[a.shape[0], b.shape[1]])

    return stacked_by_loop(offsets.shape[0], product, a.dtype)


def _working_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if capabilities().on_gpu else working_dtype(dtype)


@PATTERN.rewrites("transformers::grouped_mm_fallback")
def fallback(a: Tensor, matrices: Tensor, offsets: Tensor) -> Tensor:
    """What transformers calls in place of `grouped_mm` when it sees that it is being traced."""
    return _by_rows(a.to(_working_dtype(a.dtype)), matrices, offsets).to(a.dtype)


@PATTERN.rewrites("_grouped_mm")
def grouped_mm(
    a: Tensor, b: Tensor, offsets: Tensor | None, bias: Tensor | None, out_dtype: torch.dtype | None
) -> Tensor:
    if bias is not None:
        cause = "torch gives the bias of grouped_mm no meaning: its kernels reject it"
        raise ExportError(cause, "add the bias to the result instead", PATTERN.id)
    check(a.ndim in (2, 3) and b.ndim in (2, 3), "grouped_mm: the operands must be 2D or 3D")
    check(a.dtype == b.dtype, "grouped_mm: the operands must have the same dtype")
    check(
        (offsets is None) == (a.ndim == b.ndim == 3),
        "grouped_mm: offsets are needed if an operand is 2D, and are not taken otherwise",
    )
    if 3 in (a.ndim, b.ndim):
        check(a.shape[-1] == b.shape[-2], "grouped_mm: the contracted sizes must match")
    dtype = out_dtype or a.dtype
    working = _working_dtype(dtype)
    if offsets is None:
        check(a.shape[0] == b.shape[0], "grouped_mm: the numbers of matrices must match")
        return torch.bmm(a.to(working), b.to(working)).to(dtype)
    check(offsets.ndim == 1 and offsets.dtype == torch.int32, "grouped_mm: offsets are 1D and int32")
    if b.ndim == 3:
        return _by_rows(a.to(working), b, offsets).to(dtype)
    if a.ndim == 3:
        return _by_rows(b.mT.to(working), a.transpose(1, 2), offsets).mT.to(dtype)
    return _by_depth(a.to(working), b.to(working), offsets).to(dtype)
