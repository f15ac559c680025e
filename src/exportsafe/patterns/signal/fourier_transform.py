import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import product, steps
from exportsafe.patterns.signal._shared import dft
from exportsafe.patterns.signal._shared.planes import from_pairs
from exportsafe.rules import Pattern, check, is_static, known, operator_name

aten = torch.ops.aten
PATTERN = Pattern(
    "fourier-transform",
    title="torch.fft, at any length",
    cause="ONNX Runtime's DFT loses digits unless the length is a power of two, and is slow. "
    "Several of the family do not export, or fix a run-time length.",
    cure="The transform is a few matrix products with exactly reduced angles.",
)
NONE, BY_ROOT, BY_LENGTH = range(3)  # ATen's codes for normalisation
_KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def scale_of(normalization: int, n: Any) -> Any:
    if normalization == NONE:
        return 1
    if normalization == BY_LENGTH:
        return 1 / n
    return (1 / math.sqrt(n)) if is_static(n) else 1 / torch.sym_sqrt(n)


def _to_planes(x: Tensor) -> Tensor:
    return torch.view_as_real(x).movedim(-1, 0) if x.is_complex() else x[None]


def _from_planes(z: Tensor) -> Tensor:
    return z.squeeze(0) if z.shape[0] == 1 else from_pairs(z.movedim(0, -1))


def _along(z: Tensor, dim: int, n: Any, bins: Any, inverse: bool, planes: int, normalization: int) -> Tensor:
    """Transforms one dimension of [planes, ...], which is cut or padded to the length first."""
    check(n >= 1, "RuntimeError: invalid number of data points for a Fourier transform")
    scale = scale_of(normalization, n)
    if not known(z.shape[dim + 1] <= n):
        z = dft.resize(z, dim + 1, n)
    if is_static(n) and n <= dft.LONGEST_DENSE and dim + 2 == z.ndim:
        # With the parts interleaved on both sides, the transposes around this cancel.
        rows, width = z.shape[1:-1], z.shape[0] * z.shape[-1]
        table = dft.matrix(z, n, (planes, bins, z.shape[0], z.shape[-1]), inverse, scale)
        table = table.permute(3, 2, 1, 0).reshape(width, bins * planes)
        result = product(z.movedim(0, -1).reshape(math.prod(rows), width), table)
        return result.view(*rows, bins, planes).movedim(-1, 0)
    z = z.movedim(dim + 1, 1)
    result = dft.transform(z.reshape(*z.shape[:2], math.prod(z.shape[2:])), n, bins, inverse, planes, scale)
    return result.view(planes, bins, *z.shape[2:]).movedim(1, dim + 1)


def _keep_real_bins_real(z: Tensor, dims: Sequence[int], sizes: Sequence[Any]) -> Tensor:
    """Rounding in the imaginary part of a bin that is its own mirror image would flip its phase."""
    if all(map(dft.is_dense, sizes)):
        return z
    mask = steps(2, z).view(2, *[1] * (z.ndim - 1)) == 1
    for dim, n in zip(dims, sizes, strict=True):
        own_mirror = dft.modulo(2 * steps(z.shape[dim + 1], z), n) == 0
        mask = mask & own_mirror.view(z.shape[dim + 1], *[1] * (z.ndim - dim - 2))
    return torch.where(mask, 0, z)


def to_spectrum(
    x: Tensor, dims: Sequence[int], sizes: Sequence[Any], normalization: int, inverse: bool, onesided: bool
) -> Tensor:
    z, is_real = _to_planes(x), not x.is_complex()
    for dim, n in zip(reversed(dims), reversed(sizes), strict=True):
        bins = n // 2 + 1 if onesided and dim == dims[-1] else n
        z = _along(z, dim, n, bins, inverse and not is_real, 2, normalization)
    if not is_real:
        return _from_planes(z)
    result = _from_planes(_keep_real_bins_real(z, dims, sizes))
    return result.conj_physical() if inverse else result


def to_real_signal(
    x: Tensor, dims: Sequence[int], sizes: Sequence[Any], normalization: int, inverse: bool
) -> Tensor:
    """Each stored bin stands for its mirror image too, so it counts twice unless it is that image."""
    last, n = dims[-1], sizes[-1]
    z = dft.resize(_to_planes(x), last + 1, n // 2 + 1)
    for dim, size in zip(dims[:-1], sizes[:-1], strict=True):
        z = _along(z, dim, size, size, inverse, 2, normalization)
    twice = (dft.modulo(2 * steps(n // 2 + 1, z), torch.sym_max(n, 1)) != 0).to(z.dtype)
    z = z * (twice + 1).view(n // 2 + 1, *[1] * (z.ndim - last - 2))
    return _along(z, last, n, n, inverse, 1, normalization).squeeze(0)


@PATTERN.rewrites(*(f"fft_{kind}2 fft_{kind}n" for kind in _KINDS), takes_complex=True)
def several_dimensions(x: Tensor, lengths: Any, dims: Any, norm: str | None) -> Tensor:
    kind = operator_name().removeprefix("fft_").rstrip("2n")
    inverse, to_real = kind.startswith("i"), kind in ("irfft", "hfft")
    if not (x.is_floating_point() or x.is_complex()):
        x = x.to(torch.get_default_dtype())
    if dims is None:
        dims = range(x.ndim - (x.ndim if lengths is None else len(lengths)), x.ndim)
    dims = [dim % x.ndim for dim in dims]
    if not dims:
        return x.to(x.dtype.to_complex(), copy=True)
    sizes = [x.shape[dim] for dim in dims]
    if to_real:
        sizes[-1] = 2 * (sizes[-1] - 1)
    for place, length in enumerate(lengths or ()):
        if length is not None and not known(length == -1):
            sizes[place] = length
    normalization = BY_ROOT if norm == "ortho" else BY_LENGTH if (norm == "forward") != inverse else NONE
    if to_real:
        return to_real_signal(x, dims, sizes, normalization, inverse)
    return to_spectrum(x, dims, sizes, normalization, inverse, kind in ("rfft", "ihfft"))


@PATTERN.rewrites(*(f"fft_{kind}" for kind in _KINDS), takes_complex=True)
def one_dimension(x: Tensor, n: Any, dim: int, norm: str | None) -> Tensor:
    return several_dimensions(x, [n], [dim], norm)


@PATTERN.rewrites("_fft_c2c", takes_complex=True)
def complex_to_complex(x: Tensor, dims: list[int], normalization: int, forward: bool) -> Tensor:
    return to_spectrum(x, dims, [x.shape[dim] for dim in dims], normalization, not forward, False)


@PATTERN.rewrites("_fft_r2c")
def real_to_complex(x: Tensor, dims: list[int], normalization: int, onesided: bool) -> Tensor:
    return to_spectrum(x, dims, [x.shape[dim] for dim in dims], normalization, False, onesided)


@PATTERN.rewrites("_fft_c2r", takes_complex=True)
def complex_to_real(x: Tensor, dims: list[int], normalization: int, n: Any) -> Tensor:
    return to_real_signal(x, dims, [*(x.shape[dim] for dim in dims[:-1]), n], normalization, True)


@PATTERN.rewrites("fft_fftshift fft_ifftshift", takes_complex=True)
def shift(x: Tensor, dims: Sequence[int] | None) -> Tensor:
    for dim in range(x.ndim) if dims is None else dims:
        cut = (x.shape[dim] + int(operator_name() == "fft_fftshift")) // 2
        x = torch.cat([aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut)], dim).view(*x.shape)
    return x.clone()
