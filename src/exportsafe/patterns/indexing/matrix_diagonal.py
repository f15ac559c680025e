from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.indexing._shared.layout import gather, require_shape, with_layout
from exportsafe.rules import Pattern, check, decline, is_static, onnx_op, operator_name, wrap_dim

aten = torch.ops.aten
PATTERN = Pattern(
    "matrix-diagonal",
    title="Diagonals and triangles",
    cause="A diagonal is picked out by multiplying with a mask, which turns any infinity into NaN. Writing "
    "to one is not translated, and a run-time offset or size of a triangle is fixed.",
    cure="The diagonal's elements are gathered and scattered by position.",
)


def _as_rows(x: Tensor, offset: int, dim1: int, dim2: int) -> tuple[Tensor, Tensor]:
    """The matrices, moved to the end and flattened, and where in them the diagonal lies."""
    check(wrap_dim(dim1, x.ndim) != wrap_dim(dim2, x.ndim), "diagonal dimensions cannot be identical")
    *batch, height, width = (x := x.movedim((dim1, dim2), (-2, -1))).shape
    top, left = max(-offset, 0), max(offset, 0)
    length = torch.sym_max(torch.sym_min(height - top, width - left), 0)
    return x.reshape(*batch, height * width), steps(length, x) * (width + 1) + (top * width + left)


@PATTERN.rewrites("diagonal diagonal_copy")
def diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    rows, positions = _as_rows(x, offset, dim1, dim2)
    *batch, down, right = x.movedim((dim1, dim2), (-2, -1)).stride()
    start = x.storage_offset() + max(-offset, 0) * down + max(offset, 0) * right
    return with_layout(gather(rows, rows.ndim - 1, positions), [*batch, down + right], start)


@PATTERN.rewrites("diagonal_scatter")
def diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    rows, positions = _as_rows(x, offset, dim1, dim2)
    require_shape(
        src.shape, [*rows.shape[:-1], *positions.shape], "the source must have the diagonal's shape"
    )
    rows = aten.index_put(rows, [*[None] * (rows.ndim - 1), positions], src.to(x.dtype))
    return rows.reshape(x.movedim((dim1, dim2), (-2, -1)).shape).movedim((-2, -1), (dim1, dim2))


@PATTERN.intercepts(Tensor.fill_diagonal_)
def fill_diagonal(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    check(input.ndim >= 2, "fill_diagonal_() needs at least two dimensions")
    height, width = input.shape[:2]
    if input.ndim > 2:
        require_shape(input.shape, [height] * input.ndim, "all dimensions must be of equal length")
    if wrap and input.ndim == 2:
        cells = steps((height * width + width) // (width + 1), input) * (width + 1)
        input[cells // torch.sym_max(width, 1), cells % torch.sym_max(width, 1)] = fill_value
    else:
        input[(steps(torch.sym_min(height, width), input),) * input.ndim] = fill_value
    return input


@PATTERN.intercepts(torch.tril, Tensor.tril, Tensor.tril_)
@PATTERN.intercepts(torch.triu, Tensor.triu, Tensor.triu_)
def triangle(input: Tensor, diagonal: Any = 0, *, out: Any = None) -> Tensor:
    name, diagonal = operator_name(), as_number(diagonal)
    if is_static(diagonal):
        return decline("the diagonal is fixed")
    if out is not None or input.is_complex():
        return decline("a run-time diagonal is taken only for a real tensor, without `out`")
    result = onnx_op("Trilu", input, diagonal, upper=int(name.startswith("triu")))
    return input.copy_(result) if name.endswith("_") else result


@PATTERN.intercepts(torch.tril_indices, torch.triu_indices)
def triangle_indices(
    row: Any, col: Any, offset: Any = 0, *, dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    if is_static(row, col, offset):
        return decline("the sizes and the offset are fixed")
    distance = torch.arange(col, device=device) - torch.arange(row, device=device)[:, None]
    inside = distance >= offset if operator_name() == "triu_indices" else distance <= offset
    return inside.nonzero().T.to(dtype or torch.int64).contiguous()
