import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import as_number
from exportsafe.rules import Pattern, assume, check, decline, is_static, known, operator_name, result_shapes

aten = torch.ops.aten
PATTERN = Pattern(
    "number-range",
    title="arange, linspace and logspace",
    cause="A range with a fractional step is counted and summed in float32, so its length can be off by one "
    "and its values drift. A run-time number of steps is fixed.",
    cure="The length and each value are computed as torch does, in float64.",
)
_EXACT = 2**24  # float32 counts exactly up to here


def _is_whole(*numbers: Any) -> bool:
    return all(isinstance(number, (int, torch.SymInt)) for number in numbers)


def _double(number: Any, device: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number.to(device, torch.float64)
    return torch.scalar_tensor(number, dtype=torch.float64, device=device)


@PATTERN.rewrites("arange.start_step")
def arange(start: Any, end: Any, step: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    if _is_whole(start, end, step):
        small = all(known(n >= -_EXACT) and known(n <= _EXACT) for n in (start, end))
        if dtype in (None, torch.int64) or (dtype == torch.float32 and small):
            return decline("the dtype holds these whole numbers exactly")
        return torch.arange(start, end, step, device=device).to(dtype)
    dtype = dtype or torch.get_default_dtype()
    first, last, stride = (_double(number, device) for number in (start, end, step))
    if is_static(start, end, step):
        count: Any = result_shapes(aten.arange.start_step, start, end, step, dtype=dtype)[1][0]
    else:
        span = (last - first) / stride
        check((span >= 0) & (span < math.inf), "arange(): the step does not lead from the start to the end")
        count = span.ceil().long().item()
        assume(count >= 0)
    positions = torch.arange(count, device=device)
    if dtype.is_floating_point:
        return (first + stride * positions.double()).to(dtype)
    return (first.long() + stride.long() * positions).to(dtype)


@PATTERN.rewrites("arange.start")
def arange_between(start: Any, end: Any, **options: Any) -> Any:
    return arange(start, end, 1, **options)


@PATTERN.rewrites("arange")
def arange_up_to(end: Any, **options: Any) -> Any:
    return arange(0, end, 1, **options)


def _evenly(first: Tensor, last: Tensor, count: Any) -> Tensor:
    """Each half is measured from its own end, so that both ends are exact."""
    check(count >= 0, "the number of steps must be non-negative")
    positions = torch.arange(count, device=first.device)
    step = (last - first) / torch.sym_max(count - 1, 1)
    rising, falling = first + step * positions.double(), last - step * (count - 1 - positions).double()
    return torch.where(positions < torch.sym_max(count // 2, 1), rising, falling)


@PATTERN.intercepts(torch.linspace, torch.logspace)
def spaced(start: Any, end: Any, steps: Any, base: Any = 10.0, **options: Any) -> Any:
    dtype, logarithmic = options.get("dtype") or torch.get_default_dtype(), operator_name() == "logspace"
    is_complex = any(isinstance(n, complex) or (torch.is_tensor(n) and n.is_complex()) for n in (start, end))
    if is_complex or dtype.is_complex or options.get("out") is not None:
        return decline("only a real range without `out` is taken")
    plain = all(isinstance(n, (int, float)) for n in (start, end, steps, base))
    if plain and dtype == torch.float32 and not logarithmic:
        return decline("torch.onnx is right for a fixed float32 range")
    first, last = (_double(number, options.get("device")) for number in (start, end))
    count = as_number(steps)
    if logarithmic:
        result = (_double(base, first.device) ** _evenly(first, last, count)).to(dtype)
    else:
        result = _evenly(first.to(dtype).double(), last.to(dtype).double(), count).to(dtype)
    return result.requires_grad_() if options.get("requires_grad") else result
