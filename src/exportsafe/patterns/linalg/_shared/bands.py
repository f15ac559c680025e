"""What the QR iterations on tridiagonal and bidiagonal matrices share.

The batch is the last axis: a diagonal is [n, batch], the one beside it too (it ends in 0), and a basis is
[n, n, batch] with a vector in each row. Matrices converge at their own pace, so each step has a mask.
"""

from typing import Any

import torch
from torch import Tensor

from exportsafe.rules import Integer, onnx_op

# LAPACK iterates like this up to here, and then divides and conquers.
LARGEST = 25


def follows_lapack(size: Integer) -> Any:
    return (size > 0) & (size <= LARGEST)


def roundoff(dtype: torch.dtype) -> float:
    """The number of sweeps decides the signs, so convergence is judged at the input's own precision."""
    return torch.finfo(dtype).eps / 2


def places(d: Tensor) -> Tensor:
    return torch.arange(d.shape[0], device=d.device).unsqueeze(1)


def shifted(x: Tensor, by: int) -> Tensor:
    """`x[i + by]` at each i, and zero past the ends."""
    pads = [-by, *[0] * (x.ndim - 1), by, *[0] * (x.ndim - 1)]
    padded = onnx_op("Pad", x, [max(n, 0) for n in pads], shape=[x.shape[0] + abs(by), *x.shape[1:]])
    return onnx_op("Slice", padded, [max(by, 0)], [x.shape[0] + max(by, 0)], shape=x.shape)


def top(x: Tensor) -> Tensor:
    """The largest along the first axis."""
    return onnx_op("ReduceMax", x, [0], shape=x.shape[1:], keepdims=0)


def row(x: Tensor, index: Integer) -> Tensor:
    return onnx_op("Gather", x, index, shape=x.shape[1:])


def with_row(x: Tensor, index: Integer, value: Tensor) -> Tensor:
    return onnx_op("ScatterND", x, [index], value)


def each(x: Tensor, index: Tensor) -> Tensor:
    """`x[index[b], b]`. Negative places are read only for matrices that are masked out."""
    index = index.clamp(min=0).unsqueeze(0)
    return onnx_op("GatherElements", x, index, shape=index.shape).squeeze(0)


def permuted(x: Tensor, order: Tensor) -> Tensor:
    order = order.clamp(min=0)
    return onnx_op("GatherElements", x, order if x.ndim == 2 else order.unsqueeze(1).expand(x.shape))


def identity(d: Tensor) -> Tensor:
    numbers = places(d)
    return (numbers.unsqueeze(1) == numbers).double().expand(d.shape[0], *d.shape)


def with_sign(size: Tensor, of: Tensor) -> Tensor:
    return torch.where(of < 0, -size, size)


def length(a: Tensor, b: Any) -> Tensor:
    return (a * a + b * b).sqrt()


def last_block(e: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last row of the lowest unreduced block of three rows or more; both 0 if there is none."""
    live, after = e != 0, places(e) + 1
    last = top(torch.where(live & (shifted(e, -1) != 0), after, 0))
    return top(torch.where(~live & (after <= last), after, 0)), last


def has_block(e: Tensor) -> Tensor:
    return ((e != 0) & (shifted(e, 1) != 0)).any()


def sweep_range(first: Tensor, last: Tensor, sweeps: Tensor) -> tuple[Any, Any]:
    """Where the steps of a sweep start, and how many there are, for the whole batch."""
    start, end = -top(torch.where(sweeps, -first, -LARGEST)), top(torch.where(sweeps, last, 0))
    return start.item(), (end - start).clamp(min=0).item()


def rotated(basis: Tensor, index: Integer, cos: Tensor, sin: Tensor) -> Tensor:
    x, y = row(basis, index), row(basis, index + 1)
    return with_row(with_row(basis, index, cos * x + sin * y), index + 1, cos * y - sin * x)


def pairs_rotated(basis: Tensor, pairs: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotates rows i and i + 1 wherever `pairs[i]`. No two pairs overlap."""
    less, sin = (torch.where(pairs, x, 0.0).unsqueeze(1) for x in (cos - 1, sin))
    own = 1 + less + shifted(less, -1)
    return own * basis + sin * shifted(basis, 1) - shifted(sin * basis, -1)


def pairs_replaced(d: Tensor, pairs: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(pairs, first, torch.where(shifted(pairs, -1), shifted(second, -1), d))


def diagonals(band: Tensor) -> tuple[Tensor, Tensor]:
    """The main diagonal of square matrices, and the one above it."""
    count, size = band.shape[:2]
    entries, main = band.reshape(count, size * size).t(), torch.arange(size, device=band.device) * (size + 1)
    return entries.index_select(0, main), shifted(entries, 1).index_select(0, main)
