"""What the model holds in place of a jagged nested tensor."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor

from exportsafe.errors import ExportError
from exportsafe.tracing.aten.views import wrap_dim
from exportsafe.tracing.control.paths import join
from exportsafe.tracing.functions import lists
from exportsafe.tracing.functions.mode import function_mode
from exportsafe.tracing.primitives import assume, check, is_static

PATTERN = "jagged-tensor"
# By the name of a torch function or method. Each handler gets that function, and then its arguments.
HANDLERS: dict[str, Callable[..., Any]] = {}
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
OPERATORS = [
    *(f"__{form}{name}__" for name in _BINARY for form in ("", "r", "i")),
    *(f"__{name}__" for name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge")),
]
_OTHER_OPERATORS = ["__matmul__", "__rmatmul__", "__getitem__", "__setitem__", "__bool__"]
_FIELDS = {"_values": "packed", "_offsets": "starts", "_lengths": "counts", "_ragged_idx": "ragged"}
_OF_THE_VALUES = {"dtype", "device", "is_cuda", "is_cpu", "requires_grad", "is_floating_point", "numel"}


def refuse(
    what: str, cure: str = "apply it to .values(), or to .to_padded_tensor(0) with a mask"
) -> NoReturn:
    raise ExportError(f"{what} has no form in the graph", cure, PATTERN)


class RaggedSize:
    """The entry of a shape that stands for the length of each sequence."""

    def _refuse(self, *operands: Any) -> NoReturn:
        refuse("the ragged size of a nested tensor, as a number,", "use the lengths, .offsets().diff()")

    __index__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __floordiv__ = __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


RAGGED = RaggedSize()


@dataclasses.dataclass(eq=False)
class Jagged:
    """As a dataclass, it is merged after a branch and carried by a loop like any record.

    Attributes:
        packed: the sequences end to end. It has every axis of the nested tensor but the batch.
        starts: the offsets, one more than there are sequences.
        counts: the lengths, only if there may be holes between the sequences.
        ragged: the axis of the nested tensor along which the lengths differ.
        longest: the greatest length, if torch would have noted it. It decides how far torch pads.
    """

    packed: Tensor
    starts: Tensor
    counts: Tensor | None = None
    ragged: int = 1
    longest: Any = None

    exportsafe_example: ClassVar[Tensor] = Tensor()
    is_nested: ClassVar[bool] = True
    layout: ClassVar[torch.layout] = torch.jagged

    def __post_init__(self) -> None:
        function_mode().stand_ins = (Jagged,)

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return _call(function.__name__, function, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_VALUES:
            return getattr(self.packed, name)
        if name in _FIELDS:
            return getattr(self, _FIELDS[name])
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(f"a nested tensor has no attribute {name!r}")
        if not callable(getattr(Tensor, name)):
            refuse(f".{name} of a nested tensor")
        return functools.partial(_call, name, getattr(Tensor, name), self)

    def __len__(self) -> int:
        if not is_static(self.batch):
            refuse("len() of a nested tensor of run-time batch size", "use its .size(0)")
        return self.batch

    def __iter__(self) -> Iterator[Tensor]:
        if not is_static(self.batch):
            refuse("iterating over a nested tensor of run-time batch size", "loop over its .unbind()")
        return iter(self.sequences())

    @property
    def ndim(self) -> int:
        return self.packed.ndim + 1

    @property
    def batch(self) -> Any:
        return self.starts.shape[0] - 1

    @property
    def total(self) -> Any:
        return self.packed.shape[self.ragged - 1]

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = enumerate(self.packed.shape, 1)
        return self.batch, *(RAGGED if axis == self.ragged else size for axis, size in sizes)

    @property
    def padded_length(self) -> Any:
        """How far torch pads, unless it is told."""
        return self.packed.shape[0] if self.longest is None else self.longest

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def values(self) -> Tensor:
        return self.packed

    def offsets(self) -> Tensor:
        return self.starts

    def lengths(self) -> Tensor | None:
        return self.counts

    def holding(self, packed: Tensor, ragged: int | None = None) -> Jagged:
        """The same sequences with other values."""
        return dataclasses.replace(self, packed=packed, ragged=ragged or self.ragged)

    def dense_axis(self, dim: int, name: str) -> int:
        """The axis of the packed values for an axis that is neither the batch nor ragged."""
        axis = wrap_dim(dim, self.ndim)
        if axis in (0, self.ragged):
            refuse(f"{name}() along the {'ragged' if axis else 'batch'} axis of a nested tensor")
        return axis - 1

    def each_length(self) -> Tensor:
        return (self.starts[1:] - self.starts[:-1] if self.counts is None else self.counts).long()

    def greatest_length(self) -> Any:
        length = torch.cat([self.each_length(), self.starts.new_zeros(1).long()]).amax(0).item()
        assume(length >= 0)
        return length

    def sequence(self, index: Any) -> Tensor:
        start, length = self.starts[:-1][index].item(), self.each_length()[index].item()
        return self.packed.narrow(self.ragged - 1, start, length)  # type: ignore[arg-type]

    def sequences(self) -> list[Any]:
        return lists.computed(self.batch, self.sequence)

    def mask(self, length: Any) -> Tensor:
        """Which places of a batch that is padded to this length hold an item."""
        return torch.arange(length, device=self.device) < self.each_length()[:, None]

    def padded(self, filler: Any, length: Any) -> Tensor:
        rows = self.packed.movedim(self.ragged - 1, 0)
        rows = torch.cat([rows, rows.new_full([1, *rows.shape[1:]], filler)])
        places = self.starts[:-1, None] + torch.arange(length, device=self.device)
        return rows[torch.where(self.mask(length), places, self.total)].movedim(1, self.ragged)

    def owners(self) -> Tensor:
        """For each packed row, the sequence that it is in."""
        if self.counts is not None:
            refuse("this operator on a nested tensor with holes", "call .contiguous() on it first")
        is_whole = (self.starts[0] == 0) & (self.starts[-1] == self.total)
        check(is_whole, "the offsets of a nested tensor must run from 0 to the number of its values")
        return torch.repeat_interleave(self.each_length(), output_size=self.total)

    def unpadded(self, padded: Tensor) -> Jagged:
        """The same sequences, with their values from a padded batch."""
        owners = self.owners()
        places = torch.arange(self.total, device=self.device) - self.starts[owners]
        return self.holding(padded.movedim(self.ragged, 1)[owners, places].movedim(0, self.ragged - 1))


def _call(name: str, function: Any, /, *args: Any, **options: Any) -> Any:
    if name not in HANDLERS or options.get("out") is not None:
        refuse(f"{name}() of a nested tensor")
    if "input" in options:
        args = options.pop("input"), *args
    return join(lambda: HANDLERS[name](function, *args, **options))


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: _call(name, getattr(Tensor, name), *operands)


for _name in (*OPERATORS, *_OTHER_OPERATORS):
    setattr(Jagged, _name, _operator(_name))


def handles(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register
