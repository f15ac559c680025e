"""The example call: its arguments as a flat list of named graph inputs, with their dynamic sizes."""

from __future__ import annotations

import collections
import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from exportsafe.capture.boundary import dimensions
from exportsafe.capture.boundary.dimensions import Axes
from exportsafe.capture.export_question import ExportQuestion
from exportsafe.checking.preservation import preserved
from exportsafe.structure import STATE_IN, STATE_OUT, Path, Spec, copied, flatten

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Input:
    name: str
    example: Any  # a tensor, or a number that was declared dynamic
    axes: Axes = field(default_factory=dict)


@dataclass
class ExampleCall:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    spec: Spec
    inputs: list[Input]
    parameters: list[str]
    by_keys: bool  # some inputs are named by the keys of a dict
    # Code that knows it is exported drops its eager shortcuts, which may let through inputs that do not
    # fit each other, such as a mask of ones for another batch size. Such inputs prove nothing.
    keeps_equal_sizes: bool = False
    question: ExportQuestion = field(default_factory=ExportQuestion)

    def admits(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether inputs of these shapes keep to the declared ranges and relations."""
        if self.keeps_equal_sizes and self._parts_equal_sizes(shapes):
            return False
        roots: dict[str, set[int]] = {}
        for entry, shape in zip(self.inputs, shapes, strict=False):
            for axis, dimension in entry.axes.items():
                size = shape[axis]
                if dimension.derive is not None:
                    shift = dimension.derive(0)
                    size, remainder = divmod(size - shift, dimension.derive(1) - shift)
                    if remainder:
                        return False
                    roots.setdefault(str(dimension.root), set())
                if not dimension.low <= size <= dimension.high:
                    return False
                if dimension.root in roots or any(
                    d.derive and d.root == dimension.root for e in self.inputs for d in e.axes.values()
                ):
                    roots.setdefault(str(dimension.root), set()).add(size)
        return all(len(sizes) <= 1 for sizes in roots.values())

    def _parts_equal_sizes(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether dynamic sizes of two inputs that are equal in the example differ here."""
        moves = [
            (index, entry.example.shape[axis], shape[axis])
            for index, (entry, shape) in enumerate(zip(self.inputs, shapes, strict=False))
            for axis in entry.axes
            if isinstance(entry.example, torch.Tensor)
        ]
        pairs = itertools.combinations(moves, 2)
        return any(a[0] != b[0] and a[1] == b[1] and a[2] != b[2] for a, b in pairs)


def signature_of(model: Callable[..., Any]) -> inspect.Signature | None:
    function = getattr(model, "forward", model)
    if (schema := getattr(function, "schema", None)) is not None:  # TorchScript
        names = [argument.name for argument in schema.arguments if argument.name != "self"]
        return inspect.Signature([inspect.Parameter(name, _POSITIONAL[1], default=None) for name in names])
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _binds(signature: inspect.Signature | None, args: Sequence[Any], kwargs: Mapping[Any, Any]) -> str | None:
    """Why the model cannot be called so, if it cannot."""
    try:
        if signature is not None:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _accepts(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    args, kwargs = copied((tuple(args), dict(kwargs)))
    with preserved(model), torch.no_grad():
        try:
            model(*args, **kwargs)
        except Exception:
            return False
    return True


def split_arguments(
    model: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """torch.onnx takes a last dict for keyword arguments; we do so only if the model takes them."""
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if type(args) is list:
        raise TypeError("args must be a tuple of the model's arguments; write (the_list,) to pass one list")
    args, signature = args if type(args) is tuple else (args,), signature_of(model)
    if not kwargs and args and isinstance(args[-1], Mapping) and signature is not None:
        spread = args[:-1], dict(args[-1])
        whole_fails = _binds(signature, args, {})
        if not _binds(signature, *spread) and (whole_fails or _accepts(model, *spread)):
            return spread
    if problem := _binds(signature, args, kwargs or {}):
        raise TypeError(f"the model cannot be called with these arguments: {problem}")
    return args, dict(kwargs or {})


def _argument_names(
    signature: inspect.Signature | None, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[dict[Path, str], str | None]:
    parameters = list(signature.parameters.values()) if signature else []
    names = [p.name for p in parameters if p.kind in _POSITIONAL][: len(args)]
    star = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None if signature else "args")
    names += [f"{star}_{i}" for i in range(len(args) - len(names))]
    return {(0, i): name for i, name in enumerate(names)} | {(1, key): key for key in kwargs}, star


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in collections.Counter(names).items() if count > 1]


def _apply_given(names: list[str], given: Sequence[str] | None, side: str) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"{side}_names must be a list of names, not {given!r}")
    names = [*(given or ())[: len(names)], *names[len(given or ()) :]]
    if repeated := _repeated(names):
        raise ValueError(
            f"two {side}s would both be named {repeated[0]!r}; rename a key, or pass {side}_names"
        )
    if reserved := [name for name in names if name.startswith((STATE_IN, STATE_OUT))]:
        raise ValueError(
            f"the {side} name {reserved[0]!r} is reserved for the model's state; pass {side}_names"
        )
    return names


def _input_names(paths: Sequence[Path], arguments: Mapping[Path, str], dicts: set[Path]) -> list[str]:
    """A dict's tensors are named by their keys, after the argument's name only where two arguments clash."""
    names = [
        ".".join(map(str, p[2:])) if p[:2] in dicts else "_".join(map(str, (arguments[p[:2]], *p[2:])))
        for p in paths
    ]
    owners = collections.defaultdict(set)
    for name, path in zip(names, paths, strict=True):
        owners[name].add(path[:2])
    clashing = {owner for group in owners.values() if len(group) > 1 for owner in group} & dicts
    return [
        f"{arguments[p[:2]]}.{name}" if p[:2] in clashing or not name else name
        for name, p in zip(names, paths, strict=True)
    ]


def name_outputs(spec: Spec, given: Sequence[str] | None, inputs: Sequence[str]) -> list[str]:
    names = []
    for path in spec.paths:
        keyed = any(isinstance(key, str) for key in path) or spec.root.kind == "mapping"
        name = ".".join(map(str, path)) if keyed else "_".join(map(str, ("output", *path)))
        names.append(_apart_from(name, inputs))
    names = _apply_given(names, given, "output")
    for index, name in enumerate(names):
        if name in inputs:
            names[index] = _apart_from(name, [*inputs, *names])
            text = f"{name!r} cannot name both an input and an output, so the output is {names[index]!r}"
            warnings.warn(text, stacklevel=2)
    return names


def _apart_from(name: str, taken: Sequence[str]) -> str:
    """ONNX has one namespace for inputs and outputs."""
    while not name or name in taken:
        name += "_out"
    return name


def describe_call(
    model: Callable[..., Any],
    args: Any,
    kwargs: Any,
    input_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Any = None,
    output_names: Sequence[str] | None = None,
    sort_keywords: bool = False,
) -> ExampleCall:
    """`sort_keywords` puts the keyword arguments in the order of the model's parameters."""
    given = len(args) if type(args) is tuple else 1
    args, kwargs = split_arguments(model, args, kwargs)
    if len(args) < given and isinstance(dynamic_shapes, (list, tuple)) and len(dynamic_shapes) == given:
        last = dynamic_shapes[-1]  # written for the dict that became keyword arguments
        if last is None or (isinstance(last, Mapping) and all(isinstance(key, str) for key in last)):
            dynamic_shapes = (*dynamic_shapes[:-1], *((last or {}).get(key) for key in kwargs))
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # torch.export.ShapesCollection and AdditionalInputs
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
    signature = signature_of(model)
    arguments, star = _argument_names(signature, args, kwargs)
    values = {path: (args, kwargs)[path[0]][path[1]] for path in arguments}
    dicts = {path for path, value in values.items() if isinstance(value, Mapping)}
    if (
        len(arguments) == 1
        and dicts
        and isinstance(dynamic_shapes, Mapping)
        and not dynamic_shapes.keys() & arguments.values()
    ):
        dynamic_shapes = (dynamic_shapes,)  # keyed like the only argument
    declared = dimensions.by_argument(dynamic_shapes, arguments, star)
    if sort_keywords and signature is not None:
        kwargs = {name: kwargs[name] for name in signature.parameters if name in kwargs} | kwargs

    everything = flatten((args, kwargs), numbers=True)[1]
    siblings: dict[Path, list[Any]] = collections.defaultdict(list)
    for path in (*everything.paths, *everything.constants):
        for depth in range(len(path)):
            if path[depth] not in siblings[path[:depth]]:
                siblings[path[:depth]].append(path[depth])

    def entry(path: Path) -> Any:
        return dimensions.entry_for(
            declared.get(path[:2]), path, siblings, f"argument {arguments[path[:2]]!r}"
        )

    leaves, spec = flatten(
        (args, kwargs), numbers=lambda path: bool(dimensions.read_dimension(entry(path), "a number"))
    )
    names = _apply_given(_input_names(spec.paths, arguments, dicts), input_names, "input")
    inputs = [Input(name, leaf) for name, leaf in zip(names, leaves, strict=True)]
    tensors = {
        item.name: (item, path)
        for item, path in zip(inputs, spec.paths, strict=True)
        if isinstance(item.example, torch.Tensor)
    }
    for name, (item, path) in tensors.items():
        item.axes = dimensions.read_axes(entry(path), item.example.ndim, f"input {name!r}")
    for name, axes in (dynamic_axes or {}).items() if dynamic_shapes is None else ():
        if name in tensors:
            item = tensors[name][0]
            axes = (
                axes
                if axes is None or isinstance(axes, Mapping)
                else dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            )
            item.axes = dimensions.read_axes(axes, item.example.ndim, f"input {name!r}")
        elif name not in (output_names or ()):
            raise ValueError(f"dynamic_axes names {name!r}, but the inputs are {names}")
    parameters = [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL] if signature else []
    return ExampleCall(args, kwargs, spec, inputs, parameters, any(path[:2] in dicts for path in spec.paths))
