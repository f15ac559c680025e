"""Matches a model's own arguments and results with a graph's inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from exportsafe.runtime.session import Port, Session, plain
from exportsafe.structure import Path, Spec, flatten, flatten_outputs


class BindingError(TypeError):
    """The arguments do not fit the graph's inputs."""


@dataclass(frozen=True)
class Call:
    """One call's arguments. `order` gives the leaf that feeds each input of the graph."""

    spec: Spec
    leaves: tuple[Any, ...]
    order: tuple[int, ...]
    label: str = ""

    def with_leaves(self, leaves: Sequence[Any], label: str) -> Call:
        return replace(self, leaves=tuple(leaves), label=label)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Copies for the model to do with as it likes; a tensor given twice becomes two."""
        return self.spec.unflatten(_copy(x) if isinstance(x, torch.Tensor) else x for x in self.leaves)

    def feed(self, ports: Sequence[Port]) -> list[torch.Tensor]:
        leaves = [self.leaves[index] for index in self.order]
        return [
            leaf if isinstance(leaf, torch.Tensor) else torch.tensor(leaf, dtype=port.dtype)
            for leaf, port in zip(leaves, ports, strict=True)
        ]


@dataclass(frozen=True)
class Output:
    """One leaf of an eager result. A Python number has no dtype of its own to hold the graph to."""

    value: torch.Tensor
    is_number: bool = False
    is_complex: bool = False


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def parameter_names(model: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_path(path: Path, parameters: Sequence[str]) -> Path:
    """A path into `(args, kwargs)` that is the same whether its argument came by position or keyword."""
    if path[0] == 0 and path[1] < len(parameters):
        return (parameters[path[1]], *path[2:])
    return path[1:]


def show(path: Path) -> str:
    head = path[0] if isinstance(path[0], str) else f"args[{path[0]}]"
    return head + "".join(f"[{key!r}]" for key in path[1:])


def bind(session: Session, args: Sequence[Any], kwargs: Mapping[str, Any], parameters: Sequence[str]) -> Call:
    value = (tuple(args), dict(kwargs))
    names = [port.name for port in session.inputs]
    signature = session.signature
    if signature is None or sorted(signature.input_names) != sorted(names):
        return _bind_foreign(value, names, parameters)
    parameters = signature.parameters or parameters
    recorded = dict(zip(signature.input_names, signature.inputs.paths, strict=True))
    wanted = [argument_path(recorded[name], parameters) for name in names]
    known = set(wanted)
    leaves, spec = flatten(value, numbers=lambda path: argument_path(path, parameters) in known)
    given = {argument_path(path, parameters): index for index, path in enumerate(spec.paths)}
    faults = [f"{show(path)} is missing" for path in wanted if path not in given]
    faults += [f"{show(path)} is not an input of the graph" for path in given if path not in known]
    if faults:
        raise BindingError("; ".join(faults))
    return Call(spec, tuple(leaves), tuple(given[path] for path in wanted))


def _bind_foreign(value: Any, names: list[str], parameters: Sequence[str]) -> Call:
    """By position or by name: other exporters drop unused inputs, and make inputs of some numbers."""

    def key(path: Path) -> str:
        return "_".join(map(str, argument_path(path, parameters))).lower()

    wanted = [name.lower().replace(".", "_") for name in names]
    tensors = len(flatten(value)[0])
    choices: list[Any] = [False, lambda path: key(path) in wanted, True]
    for numbers in choices:
        leaves, spec = flatten(value, numbers=numbers)
        given = {key(path): index for index, path in enumerate(spec.paths)}
        named = all(name in given for name in wanted)
        if len(leaves) == len(names) and not (named and value[1]):
            return Call(spec, tuple(leaves), tuple(range(len(names))))
        if named:
            return Call(spec, tuple(leaves), tuple(given[name] for name in wanted))
    raise BindingError(
        f"the graph takes {len(names)} inputs {names}, but the model is given {tensors} tensors"
    )


def collect(result: Any, arguments: Any, session: Session | None) -> tuple[list[Output], Spec]:
    """The leaves of an eager result, copied, in the order of the graph's outputs."""
    leaves, spec = flatten_outputs(result, arguments)
    if session is not None and session.signature is not None:
        by_path = dict(zip(spec.paths, leaves, strict=True))
        if by_path.keys() == set(session.signature.outputs.paths):
            leaves = [by_path[path] for path in session.signature.outputs.paths]
    elif session is not None and len(leaves) != len(session.outputs):
        # Other exporters enter the objects that were registered with them, or leave numbers out.
        for other in (flatten(result, numbers=True), flatten(result)):
            if len(other[0]) == len(session.outputs):
                leaves, spec = other
    return [as_output(leaf) for leaf in leaves], spec


def as_output(leaf: Any) -> Output:
    if isinstance(leaf, torch.Tensor):
        return Output(plain(leaf).clone(), is_complex=leaf.is_complex())
    return Output(torch.from_numpy(np.array(leaf)), is_number=True)
