"""The model's weights as leaves of autograd, in a model that takes their gradients.

A weight is a constant to autograd until the model is seen to need more. The trace then starts over, and
each weight gets a traced twin that shares its cell. The twin takes the `.grad`, so the real one is untouched.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from exportsafe.compat import dispatch, functorch
from exportsafe.errors import ExportError, Location
from exportsafe.tracing.core.cells import Cell
from exportsafe.tracing.core.journal import Place
from exportsafe.tracing.core.liveness import Liveness
from exportsafe.tracing.core.program import Value, argument_leaves, map_arguments
from exportsafe.tracing.core.settings import Restart
from exportsafe.tracing.core.tensors import Traced, ref_of, value_of
from exportsafe.tracing.core.trace import Trace, current

PATTERN = "gradient-in-forward"
_WITH_THE_TRACE = 1  # a birth before every branch, which is still not that of the model's own state


def is_real(thing: object) -> bool:
    return isinstance(thing, Tensor) and not isinstance(thing, Traced) and thing.layout == torch.strided


def traced_hook(hook: Callable[..., Any]) -> Callable[..., Any]:
    """A function that autograd calls on its way back, converted like the rest of the model."""
    trace = current()

    def run(*args: Any) -> Any:
        with trace.running(), trace.active(), dispatch.autograd_dispatch(False):
            return trace.frontend.convert(hook)(*args)

    return run


class Gradient(Place):
    name, birth = "the gradient of a weight", _WITH_THE_TRACE

    def __init__(self, leaf: Tensor) -> None:
        self.leaf = leaf

    @property
    def key(self) -> Hashable:
        return id(self.leaf), "grad"

    def get(self) -> Tensor | None:
        with dispatch.no_torch_function():
            return self.leaf.grad

    def set(self, value: Tensor | None) -> None:
        with dispatch.no_torch_function():
            self.leaf.grad = value


class Leaves:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.are_followed = trace.stack.differentiates = trace.hints.follows_weights
        self.last_backward: Location | None = None
        self._leaves: dict[int, Tensor] = {}  # by the id of the real tensor
        self._weights: dict[
            int, tuple[Tensor, Tensor]
        ] = {}  # each leaf and its real tensor, by the leaf's id
        self._carried_over: set[int] = set()  # values that stand for the gradients of earlier calls

    def follow(self) -> None:
        """Starts the trace over, unless autograd follows the weights already."""
        if not self.are_followed:
            self.trace.hints.follows_weights = True
            raise Restart("the model takes gradients through its weights")

    def holds(self, thing: object) -> bool:
        return id(thing) in self._weights

    def leaf_of(self, weight: Tensor) -> Tensor:
        if id(weight) not in self._leaves:
            twin = Traced(ref_of(weight))
            twin.birth = 0
            self._adopt(weight, twin)
        return self._leaves[id(weight)]

    def _adopt(self, weight: Tensor, leaf: Tensor) -> None:
        self._leaves[id(weight)], self._weights[id(leaf)] = leaf, (leaf, weight)
        with dispatch.real_tensors():
            leaf.requires_grad = weight.requires_grad
            for hook in functorch.hooks_of(weight) if weight.requires_grad else ():
                leaf.register_hook(traced_hook(hook))
            earlier = weight.grad if weight.is_leaf else None
            is_unknown = id(weight) in self.trace.hints.kept_gradients or (
                earlier is not None and bool(earlier.any())
            )
            if earlier is None and not is_unknown:
                return
            zeros = torch.zeros_like(weight)
        value = value_of(zeros)
        Gradient(leaf).set(Traced(Cell(value, _WITH_THE_TRACE)))
        if is_unknown:
            self._carried_over.add(value.id)

    def substituted(self, arguments: Any) -> Any:
        """The arguments of a call, with a leaf in the place of each trainable weight."""
        if not self.are_followed:
            return arguments
        with dispatch.no_torch_function():
            leaves = filter(is_real, argument_leaves(arguments))
            weights = {id(x) for x in leaves if x.requires_grad or id(x) in self._leaves}
        if not weights:
            return arguments
        return map_arguments(lambda x: self.leaf_of(x) if id(x) in weights else x, arguments)

    def restored(self, result: Any, first: Any) -> Any:
        """A call that returns its first argument gives the model its own object back."""
        return first if self._leaves.get(id(first), first) is result else result

    def before_change(self, leaf: Tensor) -> None:
        self.trace.journal.touch(Gradient(leaf))

    @contextlib.contextmanager
    def one_call(self, model: Any, install_state: Callable[[], None]) -> Iterator[None]:
        """Goes around the model on each path. A weight that the model updates is installed as state."""
        is_module = self.are_followed and isinstance(model, torch.nn.Module)
        weights = dict(model.named_parameters()) if is_module else {}
        install_state()
        for name, tensor in model.named_parameters() if is_module else ():
            if isinstance(tensor, Traced):
                self._adopt(weights[name], tensor)
        yield
        kept = {weight for weight, leaf in self._leaves.items() if _is_nonzero(Gradient(leaf).get())}
        if not kept <= self.trace.hints.kept_gradients:
            self.trace.hints.kept_gradients |= kept
            raise Restart("a call leaves gradients in its weights")

    def review(self, outputs: list[Value]) -> None:
        if self._carried_over and self._carried_over & Liveness(self.trace.recording.root, outputs).values:
            raise ExportError(
                "the result depends on gradients that earlier calls left in the weights' .grad",
                "call zero_grad() before backward(), or use torch.autograd.grad",
                PATTERN,
                self.last_backward,
            )


def _is_nonzero(gradient: Tensor | None) -> bool:
    if gradient is None:
        return False
    origin = value_of(gradient).origin
    return origin is None or origin[0] is not torch.ops.aten.zero.default
