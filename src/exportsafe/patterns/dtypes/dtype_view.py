import functools
from typing import Any

import torch
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns._shared.operands import as_constant
from exportsafe.patterns.dtypes import float8_cast
from exportsafe.patterns.dtypes._shared.float_encoding import SIGNED, decode, encode, look_up
from exportsafe.patterns.dtypes._shared.views import is_moved_view, laid_out_like
from exportsafe.rules import (
    ExportError,
    Pattern,
    check,
    known_data,
    map_arguments,
    note,
    produced_by,
    recall,
    remember,
)

aten = torch.ops.aten
PATTERN = Pattern(
    "dtype-view",
    title="view(dtype), which reads the same bits as another type",
    cause="Before opset 26, ONNX cannot reinterpret bits.",
    cure="Floats are taken apart and put together by exact arithmetic, and integers by shifts. No operator "
    'shows the sign or payload of a NaN, so one that the graph is given or computes is read as float("nan").',
)
_BYTE_FLOAT_SHIFT = 20  # as a float32, each of their values has only zeros in this many low bits


def _encode_byte(x: Tensor) -> Tensor:
    with dispatch.real_tensors():
        leading = torch.arange(2 ** (32 - _BYTE_FLOAT_SHIFT)) << _BYTE_FLOAT_SHIFT
        codes = leading.int().view(torch.float32).to(x.dtype).view(torch.int8)
    return look_up(as_constant(codes), encode(x.float()) >> _BYTE_FLOAT_SHIFT)


def _decode_byte(bits: Tensor, dtype: torch.dtype) -> Tensor:
    with dispatch.real_tensors():
        values = torch.arange(256, dtype=torch.uint8).view(dtype).float()
    return look_up(as_constant(values), bits.int()).to(dtype)


def _bits(x: Tensor) -> Tensor:
    """A real tensor as signed integers of its own width."""
    signed = SIGNED[x.element_size()]
    op, args, kwargs = produced_by(x)
    # Bits that only pass through floats may spell any NaN, so they are taken from where they came from.
    if op is aten.view.dtype:
        return view(args[0], signed)
    if not x.is_floating_point():
        return x.to(signed)
    if known_data(x) is not None:
        return view(x, signed)
    if is_moved_view(x, set()):
        if (moved := recall("moved bits", x)) is None:
            sources = map_arguments(lambda y: _bits(y) if getattr(y, "dtype", None) == x.dtype else y, args)
            moved = remember("moved bits", x, result=op(*sources, **kwargs))
        return moved
    note(
        "precision",
        'view(dtype) reads every NaN as the bits of float("nan"), whatever its sign and payload; '
        "all other values are exact",
    )
    return _encode_byte(x) if x.dtype in float8_cast.FORMATS else encode(x)


def _from_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype in float8_cast.FORMATS:
        return _decode_byte(bits, dtype)
    return decode(bits, dtype) if dtype.is_floating_point else bits.to(dtype)


def _regrouped(bits: Tensor, size: int) -> Tensor:
    """The same little-endian bytes, as a vector of integers of `size` bytes."""
    own, flat = bits.element_size(), bits.reshape(bits.numel())
    if size < own:
        pieces = [(flat >> shift).to(SIGNED[size]) for shift in range(0, 8 * own, 8 * size)]
        return torch.stack(pieces).t().reshape(flat.shape[0] * len(pieces))
    count = size // own
    wide = torch.int64 if size == 8 else torch.int32
    *lower, top = flat.view(flat.shape[0] // count, count).t().to(wide).unbind()
    base = 2 ** (8 * own)
    joined = functools.reduce(lambda high, low: high * base + (low & (base - 1)), reversed(lower), top)
    return joined.to(SIGNED[size])


def _shape(x: Tensor, dtype: torch.dtype) -> list[Any]:
    if dtype.itemsize == x.element_size():
        return list(x.shape)
    check(x.ndim > 0, "view(dtype): a 0-dim tensor cannot be viewed as a type of another size")
    length = x.shape[-1] * x.element_size()
    check(length % dtype.itemsize == 0, "view(dtype): the last axis must hold whole elements")
    return [*x.shape[:-1], length // dtype.itemsize]


def _reinterpreted(x: Tensor, dtype: torch.dtype, shape: list[Any]) -> Tensor:
    if (data := known_data(x)) is not None:
        with dispatch.real_tensors():
            viewed = data.resolve_conj().flatten().clone().view(dtype).view(shape)
        return as_constant(viewed)
    for kind in (x.dtype, dtype):
        if kind.is_floating_point and kind.itemsize == 1 and kind not in float8_cast.FORMATS:
            cure = "keep the values as uint8, and look them up in a table of 256 floats"
            raise ExportError(f"view(dtype) has no ONNX form for {kind}", cure, PATTERN.id)
    real = dtype.to_real() if dtype.is_complex else dtype
    parts = torch.view_as_real(x) if x.is_complex() else x
    shape = [*shape, 2] if dtype.is_complex else shape
    if parts.dtype == real:
        result = parts.reshape(shape)
    else:
        bits = _bits(parts)
        if bits.element_size() != real.itemsize:
            bits = _regrouped(bits, real.itemsize)
        result = _from_bits(bits.reshape(shape), real)
    return torch.view_as_complex(result.contiguous()) if dtype.is_complex else result


@PATTERN.rewrites("view.dtype", takes_complex=True)
def view(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if dtype == x.dtype else laid_out_like(_reinterpreted(x, dtype, _shape(x, dtype)), x)
