"""Takes a model that reads a dict of tensors through plain `torch.onnx.export`."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from exportsafe.compat.compilers import GENERATED_NAMES
from exportsafe.helpers.arguments import wrong_type
from exportsafe.structure import Path, Spec, flatten_outputs

_OWN = "exportsafe_"  # starts the keywords that export_options makes up


def dict_to_kwargs(model: Callable[..., Any]) -> DictModel:
    """Wraps a model whose only argument is a dict. The wrapper takes that dict, or its items as keywords.

    >>> wrapped = dict_to_kwargs(lambda heads: heads["a"] + heads["b"])
    >>> wrapped(a=torch.tensor(1), b=torch.tensor(2))
    tensor(3)
    """
    if not callable(model):
        raise wrong_type("dict_to_kwargs", "model", "a module or a function", model)
    return DictModel(model)


class _KeyedSignature(inspect.Signature):
    """Binds each keyword as if it were a parameter: torch.export has no dynamic shapes for `**kwargs`."""

    def bind(self, /, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        if args or not kwargs:
            return super().bind(*args, **kwargs)
        parameters = [_parameter(key) for key in kwargs]
        return inspect.Signature(parameters).bind(**kwargs) if all(parameters) else super().bind(**kwargs)


def _parameter(key: str) -> Any:
    usable = key.isidentifier() and not keyword.iskeyword(key)
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) if usable else None


class DictModel(torch.nn.Module):
    """What `dict_to_kwargs` returns. It shares the parameters of `model`."""

    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.training = model, getattr(model, "training", False)
        self._layouts: dict[str, tuple[list[str], Spec]] = {}  # by a keyword that stands for the layout

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        for marker, (keywords, spec) in self._layouts.items():
            if marker in kwargs:
                return self._run_flat(keywords, spec, kwargs)
        if len(args) > 1 or (args and (kwargs or not isinstance(args[0], Mapping))):
            raise TypeError("a model from dict_to_kwargs() takes either one dict or keyword arguments")
        return self._run(args[0] if args else kwargs)

    forward.__signature__ = _KeyedSignature.from_callable(forward)  # type: ignore[attr-defined]

    def export_options(
        self, example: Mapping[Any, Any], dynamic_shapes: Mapping[Any, Any] | None = None
    ) -> dict[str, Any]:
        """Arguments for `torch.onnx.export(wrapped, f=path, **options)` that name the graph's ends by key.

        Any keys will do; nested ones are joined by ".". `dynamic_shapes` is keyed like `example`.
        The model runs once, to find its outputs, and is left as it was.
        """
        from exportsafe.capture.boundary.example_call import describe_call, name_outputs
        from exportsafe.checking.preservation import preserved

        if not isinstance(example, Mapping):
            raise wrong_type("export_options", "example", "a dict", example)
        call = describe_call(lambda inputs, /: None, (example,), {})
        names, tensors = [entry.name for entry in call.inputs], [entry.example for entry in call.inputs]
        if dynamic_shapes is not None:
            _check_keys(dynamic_shapes, example, ())
        with preserved(self.model), torch.no_grad():
            (inputs,), _ = call.spec.unflatten(tensor.detach().clone() for tensor in tensors)
            output_names = name_outputs(flatten_outputs(self._run(inputs), inputs)[1], None, names)
        keywords = [name if _is_plain(name) else f"{_OWN}{index}" for index, name in enumerate(names)]
        marker = f"{_OWN}layout_{len(self._layouts)}"
        self._layouts[marker] = keywords, call.spec
        # torch names values such as "mean" after their operator, unless an argument has taken that name.
        spare = [marker, *filter(_is_plain, output_names)]
        options = {
            "args": (),
            "kwargs": dict(zip(keywords, tensors, strict=True)) | dict.fromkeys(spare),
            "input_names": names,
            "output_names": output_names,
            "dynamo": True,
        }
        if dynamic_shapes is not None:
            shapes = [_entry_at(dynamic_shapes, path[2:]) for path in call.spec.paths]
            options["dynamic_shapes"] = dict(zip(keywords, shapes, strict=True)) | dict.fromkeys(spare)
        return options

    def _run_flat(self, keywords: Sequence[str], spec: Spec, given: dict[str, Any]) -> tuple[Any, ...]:
        from exportsafe.tracing.aten.intrinsics import default_dtype

        if extra := [key for key, value in given.items() if value is not None and key not in keywords]:
            raise TypeError(f"the key {extra[0]!r} was not in the example that export_options() was given")
        if missing := [key for key in keywords if key not in given]:
            raise TypeError(f"the key {missing[0]!r} of the example for export_options() is missing")
        (inputs,), _ = spec.unflatten(given[key] for key in keywords)
        return tuple(  # copies, since a value that is given out twice can take only one name
            x.clone() if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=default_dtype(x))
            for x in flatten_outputs(self._run(inputs), inputs)[0]
        )

    def _run(self, inputs: Mapping[Any, Any]) -> Any:
        keys = list(inputs)
        try:
            return self.model(inputs)
        except KeyError as error:
            if len(error.args) != 1 or error.args[0] in keys:
                raise
            raise KeyError(
                f"the model looked for a missing key {error.args[0]!r}; it was given {keys}"
            ) from error


def _is_plain(name: str) -> bool:
    """Whether the name can be a Python parameter in the code that torch generates."""
    taken = keyword.iskeyword(name) or name in GENERATED_NAMES or name.startswith(_OWN)
    return re.fullmatch(r"[a-z][a-z0-9_]*", name) is not None and not taken


def _check_keys(shapes: Any, example: Any, path: Path) -> None:
    if shapes is None or not isinstance(example, Mapping):
        return
    where = "dynamic_shapes" + "".join(f"[{key!r}]" for key in path)
    if not isinstance(shapes, Mapping):
        raise wrong_type("export_options", where, "a dict", shapes)
    for key, entry in shapes.items():
        if key not in example:
            raise ValueError(f"export_options(): {where} has the extra key {key!r}; expected {list(example)}")
        _check_keys(entry, example[key], (*path, key))


def _entry_at(shapes: Any, path: Path) -> Any:
    for key in path:
        shapes = shapes and (shapes.get(key) if isinstance(shapes, Mapping) else shapes[key])
    return shapes
