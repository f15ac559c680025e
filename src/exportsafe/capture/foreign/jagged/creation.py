"""The functions of `torch.nested` that make a nested tensor."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.capture.foreign.jagged import arithmetic, views  # noqa: F401  # they register handlers
from exportsafe.capture.foreign.jagged.tensor import PATTERN, Jagged, refuse
from exportsafe.tracing.control.segments import has_segment
from exportsafe.tracing.core.program import Integer
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.trace import current
from exportsafe.tracing.functions import lists
from exportsafe.tracing.primitives import is_static

Function = Callable[..., Any]


def _require_jagged(layout: torch.layout | None) -> None:
    if layout != torch.jagged:
        cure = "pass layout=torch.jagged, or pad with torch.nn.utils.rnn.pad_sequence"
        refuse("a nested tensor with the strided layout", cure)
    current().report(PATTERN)


def _offsets(lengths: Tensor) -> Tensor:
    return F.pad(lengths.cumsum(0), (1, 0))


def _from_jagged(
    values: Tensor,
    offsets: Tensor | None = None,
    lengths: Tensor | None = None,
    jagged_dim: int | None = None,
    min_seqlen: Any = None,
    max_seqlen: Any = None,
) -> Jagged:
    current().report(PATTERN)
    if offsets is None:
        if lengths is None:
            raise rejection(RuntimeError("nested_tensor_from_jagged() needs offsets or lengths"))
        offsets, lengths = _offsets(lengths), None
    longest = max_seqlen.item() if isinstance(max_seqlen, Tensor) else max_seqlen
    return Jagged(values, offsets, lengths, jagged_dim or 1, longest)


def _ragged_axis(tensors: list[Any]) -> int:
    """torch takes the axis along which the sizes differ. Run-time sizes are taken to differ."""
    if has_segment(tensors):
        return 0
    columns = list(zip(*(x.shape for x in tensors), strict=True))
    differing = [axis for axis, sizes in enumerate(columns) if len({current().size(n) for n in sizes}) > 1]
    if differing and differing[0] and not is_static(*columns[differing[0]]):
        cure = "transpose each so that its lengths come first, and transpose the nested tensor back"
        refuse("a nested tensor of tensors whose run-time sizes differ after the first axis", cure)
    return differing[0] if differing else 0


def _from_list(tensors: Any, dtype: Any, device: Any) -> Jagged:
    tensors = lists.map_items(list(tensors), torch.as_tensor)
    axis = _ragged_axis(tensors)
    lengths = lists.build_tensor(lists.map_items(tensors, lambda x: x.shape[axis]), torch.int64)
    packed = current().frontend.convert(torch.cat)(tensors, axis).to(device, dtype)
    nested = Jagged(packed, _offsets(lengths).to(packed.device), None, axis + 1)
    nested.longest = nested.greatest_length()
    return nested


def _nested_tensor(
    tensor_list: Any,
    *,
    dtype: torch.dtype | None = None,
    layout: Any = None,
    device: torch.device | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Jagged:
    _require_jagged(layout)
    nested = _from_list(
        tensor_list.unbind() if isinstance(tensor_list, Tensor) else tensor_list, dtype, device
    )
    packed = nested.packed.detach()
    return nested.holding(packed.requires_grad_() if requires_grad else packed)


def _as_nested_tensor(
    ts: Any, dtype: torch.dtype | None = None, device: torch.device | None = None, layout: Any = None
) -> Jagged:
    _require_jagged(layout)
    if isinstance(ts, Jagged):
        return ts.holding(ts.packed.to(device, dtype))
    if not isinstance(ts, Tensor):
        return _from_list(ts, dtype, device)
    packed, (batch, length) = ts.contiguous().flatten(0, 1).to(device, dtype), ts.shape[:2]
    return Jagged(packed, torch.arange(batch + 1, device=packed.device) * length, None, 1, length)


def _narrow(tensor: Tensor, dim: int, start: Any, length: Integer, layout: Any = torch.strided) -> Jagged:
    """torch drops the lengths where the sequences happen to touch, and the model can see that."""
    _require_jagged(layout)
    if dim != 1:
        raise rejection(RuntimeError("a jagged tensor is narrowed along axis 1 only"))
    batch, width = tensor.shape[:2]
    starts, lengths = (torch.as_tensor(x, device=tensor.device).expand(batch) for x in (start, length))
    starts = starts + torch.arange(batch, device=tensor.device) * width
    offsets = torch.cat([starts, starts[-1:] + lengths[-1:]])
    nested = Jagged(tensor.flatten(0, 1), offsets, lengths)
    nested.longest = nested.greatest_length()
    inner = offsets[1:-2]
    spans = torch.cat([offsets[:1] + lengths[:1], lengths[1:-1], inner[1:] - inner[:-1]])
    if not (spans == width).all():
        return nested
    first: Any = offsets[0].item()
    return Jagged(nested.packed[first : offsets[-1]], offsets - first, None, 1, nested.longest)


def _masked_select(tensor: Tensor, mask: Tensor) -> Jagged:
    current().report(PATTERN)
    return Jagged(tensor.masked_select(mask), _offsets(mask.expand(tensor.shape).sum(-1).flatten()))


_FUNCTIONS: dict[int, Function] = {
    id(torch.nested.nested_tensor_from_jagged): _from_jagged,
    id(torch.nested.nested_tensor): _nested_tensor,
    id(torch.nested.as_nested_tensor): _as_nested_tensor,
    id(torch.nested.narrow): _narrow,
    id(torch.nested.masked_select): _masked_select,
}


def stand_in(callee: Any, call: Callable[[Any], Function]) -> Function | None:
    return _FUNCTIONS.get(id(callee))
