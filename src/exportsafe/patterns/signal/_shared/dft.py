"""The discrete Fourier transform as matrix products. ONNX Runtime's DFT is slower, and inexact.

Data is laid out as [planes, samples, columns]: one plane if real, two if complex, and a column for each
signal. Tables are built from integers in the graph, so the file stays small; runtimes fold them at load.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import product, replaced, steps, take
from exportsafe.rules import assume, capabilities, cond, is_static, known, onnx_op

LONGEST_DENSE = 512  # a longer transform is never one matrix
_LONGEST_STAGE = 128
_ROUNDED_ZERO = 1e-14


def modulo(x: Tensor, n: Any) -> Tensor:
    return onnx_op("Mod", x, n)


def resize(x: Tensor, axis: int, length: Any, before: Any = 0) -> Tensor:
    """Puts `before` zeros in front, then cuts or pads with zeros to the length."""
    if known(x.shape[axis] == length) and known(before == 0):
        return x
    pads: list[Any] = [0] * (2 * x.ndim)
    pads[axis], pads[x.ndim + axis] = before, length - before - x.shape[axis]
    return onnx_op("Pad", x, pads, shape=replaced(x.shape, axis, length))


def roots(n: Any, powers: Tensor, dtype: torch.dtype, scale: Any = 1) -> tuple[Tensor, Tensor]:
    """The parts of scale * exp(-2 pi i * powers / n). Zeros are exact, so that real bins stay real."""
    turn = steps(n, powers).double() * (-2 * math.pi) / n
    index = modulo(powers, n)
    real, imag = (
        take((torch.where(part.abs() < _ROUNDED_ZERO, 0, part) * scale).to(dtype), 0, index)
        for part in (turn.cos(), turn.sin())
    )
    return real, imag


def matrix(z: Tensor, n: Any, shape: Sequence[Any], inverse: bool, scale: Any = 1) -> Tensor:
    """The transform as a real array. Its shape is [planes out, bins, planes in, samples]."""
    planes_out, bins, planes_in, samples = shape
    cos, sin = roots(n, steps(bins, z)[:, None] * steps(samples, z), z.dtype, scale)
    rows = [[cos, sin], [-sin, cos]] if inverse else [[cos, -sin], [sin, cos]]
    return torch.stack([torch.stack(row[:planes_in], 1) for row in rows[:planes_out]])


def _apply(table: Tensor, z: Tensor) -> Tensor:
    planes, bins, inner = *table.shape[:2], z.shape[0] * z.shape[1]
    result = product(table.reshape(planes * bins, inner), z.reshape(inner, z.shape[2]))
    return result.view(planes, bins, z.shape[2])


def _swap(z: Tensor) -> Tensor:
    return take(z, 0, torch.tensor([1, 0], device=z.device))


def _rotate(z: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Multiplies by a complex factor that broadcasts over one plane."""
    if z.shape[0] == 1:
        return z * torch.stack([cos, sin])
    return z * cos + _swap(z) * torch.stack([-sin, sin])


def _stages(lengths: Sequence[Any], like: Tensor, planes: int = 2) -> Callable[[Tensor], Tensor]:
    """Cooley and Tukey's forward transform, whose length is the product of `lengths`."""
    first, rest = lengths[0], math.prod(lengths[1:])
    table = matrix(like, first, (2, first, planes, first), False)
    if len(lengths) == 1:
        return lambda z: _apply(table, z)
    twiddles = roots(first * rest, steps(rest, like)[:, None] * steps(first, like), like.dtype)
    is_square = len(lengths) == 2 and planes == 2 and known(rest == first)
    later = (lambda z: _apply(table, z)) if is_square else _stages(lengths[1:], like)

    def run(z: Tensor) -> Tensor:
        columns = z.shape[2]
        z = _apply(table, z.reshape(planes, first, rest * columns)).view(2, first, rest, columns)
        z = _rotate(z.transpose(1, 2), twiddles[0][..., None], twiddles[1][..., None])
        return later(z.reshape(2, rest, first * columns)).view(2, first * rest, columns)

    return run


def factors(n: int) -> list[int] | None:
    """Few and even stage lengths, or None if n has a large prime factor."""
    primes: list[int] = []
    rest = n
    for divisor in range(2, LONGEST_DENSE + 1):
        while rest % divisor == 0:
            primes, rest = [divisor, *primes], rest // divisor
    if rest > 1:
        return None
    lengths = [1] * max(1, math.ceil(math.log(n) / math.log(_LONGEST_STAGE)))
    for prime in primes:
        lengths.sort()
        if lengths[0] * prime > LONGEST_DENSE:
            lengths.insert(0, 1)
        lengths[0] *= prime
    return sorted((length for length in lengths if length > 1), reverse=True) or [1]


def _as_convolution(z: Tensor, n: Any, bins: Any) -> Tensor:
    """Bluestein's method: any length, as a circular convolution of a length that factors well."""
    if is_static(n):
        lengths: Any = factors(1 << (2 * n - 1).bit_length())
    else:
        side = torch.scalar_tensor(2 * n, dtype=torch.float64).sqrt().ceil().long().item()
        assume(side >= 1)
        lengths = [side, side]
    total, forward = math.prod(lengths), _stages(lengths, z)
    position = steps(total, z)
    distance = torch.minimum(position, total - position)
    # The square is reduced as an integer: in floating point, this is where accuracy is lost.
    cos, sin = roots(2 * n, (distance * distance)[:, None], z.dtype)
    kernel = forward(torch.stack([cos, -sin])) / total
    spectrum = _rotate(forward(_rotate(resize(z, 1, total), cos, sin)), kernel[0], kernel[1])
    result = resize(_swap(forward(_swap(spectrum))), 1, bins)
    return _rotate(result, resize(cos, 0, bins), resize(sin, 0, bins))


def _by_operator(z: Tensor, n: Any, bins: Any) -> Tensor:
    """ONNX's own DFT. Its error grows with the length, but in float64 it stays below float32's rounding."""
    rows = resize(z, 1, n).permute(2, 1, 0).double()
    spectrum = onnx_op("DFT", rows, axis=1, shape=[z.shape[2], n, 2])
    return resize(spectrum, 1, bins).to(z.dtype).permute(2, 1, 0)


def is_dense(n: Any) -> bool:
    return is_static(n) and factors(n) == [n]


def transform(z: Tensor, n: Any, bins: Any, inverse: bool, planes: int = 2, scale: Any = 1) -> Tensor:
    """The first bins and planes of the transform of length n. Missing samples are zero."""

    def dense() -> Tensor:
        return _apply(matrix(z, n, (planes, bins, *z.shape[:2]), inverse, scale), z)

    def staged() -> Tensor:
        lengths, x = factors(n) if is_static(n) else None, z
        if inverse:  # exchanging the parts before and after inverts a transform
            x = _swap(resize(x, 0, 2))
        if lengths:
            x = resize(_stages(lengths, x, x.shape[0])(resize(x, 1, n)), 1, bins)
        elif is_static(n) or x.dtype == torch.float64 or not capabilities().tuned_for_cpu:
            x = _as_convolution(x, n, bins)
        else:
            x = _by_operator(x, n, bins)
        x = (_swap(x) if inverse else x)[:planes]
        return (x if is_static(scale) and scale == 1 else x * scale).contiguous()

    if is_static(n):
        return dense() if is_dense(n) else staged()
    # A matrix that is built on every run pays off only if it is used for enough signals.
    result = cond(n <= torch.sym_min(4 * z.shape[2], LONGEST_DENSE), dense, staged)
    return onnx_op("Identity", result, shape=[planes, bins, z.shape[2]])


def two_stage_lengths(n: Any) -> tuple[int, int] | None:
    """How `real_spectrum` would split the length, or None where it is not the fastest way."""
    if not is_static(n) or not 64 < n <= 8192:
        return None
    second = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
    return (n // second, second) if second >= 4 and n // second <= 2 * _LONGEST_STAGE else None


def real_spectrum(x: Tensor, lengths: tuple[int, int], scale: Any) -> Tensor:
    """[batch, n, columns] to [batch, n // 2 + 1, 2, columns], by two products and nothing between them.

    The second has a matrix for each bin of the first, which takes in the twiddles. By symmetry only half
    of those bins are needed: what comes out above n / 2 is the conjugate of a bin below.
    """
    (first, second), (batch, n, columns) = lengths, x.shape
    half = first // 2 + 1
    table = matrix(x, first, (2, half, 1, first), False).transpose(0, 1).reshape(2 * half, first)
    x = product(table, x.reshape(batch, first, second * columns))
    found = steps(half, x)[:, None] + first * steps(second, x)
    cos, sin = roots(n, found[..., None] * steps(second, x), x.dtype, scale)
    sign = torch.where(2 * found > n, -1, 1)[..., None]
    table = torch.stack([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2) * sign], 2)
    x = product(table.view(half, 2 * second, 2 * second), x.view(batch, half, 2 * second, columns))
    wanted = steps(n // 2 + 1, x)
    wanted = torch.where(wanted % first < half, wanted, n - wanted)
    return take(x.view(batch, half * second, 2, columns), 1, wanted % first * second + wanted // first)
