"""Opens an ONNX file as a callable with the model's own inputs, outputs and state."""

from __future__ import annotations

import os
from typing import Any

import torch

from exportsafe.runtime.binding import argument_path, bind, show
from exportsafe.runtime.session import Providers, Session
from exportsafe.structure import Signature, Spec
from exportsafe.structure.nodes import Unrecorded, same_constant


class LoadedModel:
    """Call it as the original model. It carries its state from call to call until `reset`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        session, signature = self._session, self._session.signature
        call = bind(session, args, kwargs, [] if signature else [port.name for port in session.inputs])
        if signature is not None:
            _check_constants(signature, call.spec)
        outputs = session.run(call.feed(session.inputs))
        if signature is None:
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        kinds = zip(outputs, signature.outputs.number_types, signature.complex_outputs, strict=True)
        return signature.outputs.unflatten(
            x.item() if number else torch.view_as_complex(x) if is_complex else x
            for x, number, is_complex in kinds
        )

    def reset(self) -> None:
        """Returns to the state that the model had when it was exported."""
        self._session.reset()


def load(path: str | os.PathLike[str], *, providers: Providers | None = None) -> LoadedModel:
    """Opens an ONNX file in ONNX Runtime. No code is imported or run from the file.

    A file from another exporter takes tensors in order, and returns a tensor or a tuple of them.
    """
    return LoadedModel(Session(path, providers))


def _check_constants(signature: Signature, given: Spec) -> None:
    """The graph cannot see an argument that was a constant, so another value must not pass quietly."""
    fixed = {argument_path(p, signature.parameters): v for p, v in signature.inputs.constants.items()}
    for path, value in given.constants.items():
        place = argument_path(path, signature.parameters)
        if place not in fixed:
            if value is not None:
                raise TypeError(f"{show(place)} was not given at export, so the graph cannot take it")
        elif fixed[place] is not Unrecorded and not (
            same_constant(fixed[place], value) or fixed[place] == value
        ):
            raise ValueError(f"{show(place)} was fixed to {fixed[place]!r} at export, but is {value!r}")
