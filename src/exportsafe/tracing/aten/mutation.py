"""In-place operators, said as their out-of-place twins and a write."""

import functools
from typing import Any

import torch

from exportsafe.compat import dispatch
from exportsafe.compat.dispatch import OpOverload
from exportsafe.errors import ExportError
from exportsafe.tracing.core.cells import Cell, View
from exportsafe.tracing.core.journal import Place
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.tensors import Traced, as_tensor, ref_of, value_of, write
from exportsafe.tracing.core.trace import current, unwrap

aten = torch.ops.aten
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}


class Identity(Place):
    """Which storage or view a tensor object stands for; `unsqueeze_` and the like change it."""

    name = "the shape of a tensor"

    def __init__(self, tensor: Traced) -> None:
        self.tensor, self.birth = tensor, tensor.birth

    @property
    def key(self) -> int:
        return id(self.tensor)

    def get(self) -> Cell | View:
        return self.tensor.ref

    def set(self, ref: Cell | View) -> None:
        with dispatch.real_tensors():
            self.tensor.data = Traced(ref)
        self.tensor.ref = ref


def rebind(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, Traced):
        raise ExportError(
            "this changes the shape of one of the model's own tensors in place", "assign a new tensor instead"
        )
    current().journal.set(Identity(tensor), ref_of(like))
    return tensor


def assign(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """`target.copy_(source)`."""
    if source.ndim > target.ndim:
        raise rejection(
            RuntimeError(f"cannot write a tensor of rank {source.ndim} into one of rank {target.ndim}")
        )
    write(ref_of(target), value_of(source.to(target.dtype).expand(target.shape)))
    return target


def _parameters(op: OpOverload, without: frozenset[str] = frozenset()) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in dispatch.schema(op).arguments if a.name not in without]


@functools.cache
def written_arguments(op: OpOverload) -> tuple[str, ...]:
    return tuple(a.name for a in dispatch.schema(op).arguments if a.alias_info and a.alias_info.is_write)


@functools.cache
def functional_twin(op: OpOverload) -> Any:
    """The overload that takes the same arguments and returns what `op` writes."""
    name, written = op.overloadpacket.__name__, written_arguments(op)
    outs = frozenset(a.name for a in dispatch.schema(op).arguments if a.kwarg_only and a.name in written)
    if not outs and (written != (dispatch.schema(op).arguments[0].name,) or not name.endswith("_")):
        return None
    base = f"__{name[3:]}" if name.startswith("__i") else name if outs else name[:-1]
    wanted = [kind for _, kind in _parameters(op, outs)]
    for candidate in (base, f"{base}_functional"):
        packet = getattr(getattr(torch.ops, op.namespace), candidate, None)
        for overload in packet.overloads() if packet else ():
            twin = getattr(packet, overload)
            for ignored in (frozenset(), frozenset(_FACTORY_OPTIONS)):
                if not written_arguments(twin) and [kind for _, kind in _parameters(twin, ignored)] == wanted:
                    return twin
    return None


def mutate(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an in-place or `out=` operator. NotImplemented if it has no twin."""
    if op is aten.copy_.default:
        return assign(args[0], args[1])
    if op in (aten.detach_.default, aten.requires_grad_.default):
        return args[0]
    if op in (aten.resize_.default, aten.resize_as_.default):
        shape = args[1].shape if isinstance(args[1], torch.Tensor) else args[1]
        if tuple(map(unwrap, shape)) == ref_of(args[0]).meta.shape:
            return args[0]  # as an observer does before each write
        count = torch.empty(shape, device="meta").numel()
        kept = torch.cat([args[0].reshape(-1), args[0].new_zeros(count)])[:count]
        return rebind(args[0], kept.view(shape))
    twin = functional_twin(op)
    if twin is None:
        return NotImplemented
    written = written_arguments(op)
    targets = [kwargs[name] for name in written if name in kwargs] or [args[0]]
    result = twin(*args, **{name: value for name, value in kwargs.items() if name not in written})
    if torch.Tag.inplace_view in op.tags:
        return rebind(args[0], result)
    if isinstance(targets[0], (list, tuple)):
        for target, item in zip(targets[0], result, strict=True):
            assign(target, item)
        return None
    for target, item in zip(targets, result if len(targets) > 1 else [result], strict=True):
        if (
            written[0] in kwargs
            and ref_of(target).meta.shape != ref_of(item).meta.shape
            and _is_resizable(target)
        ):
            rebind(target, as_tensor(value_of(item.to(target.dtype))))
        elif item.ndim == target.ndim:
            write(ref_of(target), value_of(item.to(target.dtype)))
        else:
            assign(target, item)
    return tuple(targets) if len(targets) > 1 else targets[0]


def _is_resizable(out: torch.Tensor) -> bool:
    return isinstance(ref_of(out), Cell) and ref_of(out).meta.static
