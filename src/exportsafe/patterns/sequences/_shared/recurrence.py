"""A stack of recurrent layers over a (time, batch, feature) tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.rules import (
    check,
    concatenate,
    for_loop,
    known,
    onnx_op,
    onnx_outputs,
    produced_by,
    rearranged,
)

States = Sequence[Tensor]


@dataclass(frozen=True)
class Weights:
    """One direction of one layer."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    projection: Tensor | None = None


@dataclass(frozen=True)
class Kind:
    operator: str
    gates: tuple[int, ...]  # torch's gates in ONNX's order
    step: Callable[[Tensor, Tensor, States], States]  # the gates' input part, their hidden part, the states
    activation: str | None = None


def _lstm_step(from_input: Tensor, from_hidden: Tensor, states: States) -> States:
    keep, forget, candidate, show = (from_input + from_hidden).chunk(4, -1)
    cell = forget.sigmoid() * states[1] + keep.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: Tensor, from_hidden: Tensor, states: States) -> States:
    new, old = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return ((states[0] - candidate) * update + candidate,)


LSTM = Kind("LSTM", (0, 3, 1, 2), _lstm_step)
GRU = Kind("GRU", (1, 0, 2), _gru_step)
TANH = Kind("RNN", (0,), lambda new, old, states: ((new + old).tanh(),), "Tanh")
RELU = Kind("RNN", (0,), lambda new, old, states: ((new + old).relu(),), "Relu")
KINDS = {"lstm": LSTM, "gru": GRU, "rnn_tanh": TANH, "rnn_relu": RELU}  # by the name of torch's operator


def _in_onnx_order(kind: Kind, directions: Sequence[Sequence[Any]]) -> Tensor:
    count = len(directions)

    def arrange(*tensors: Tensor) -> Tensor:
        gates = [x.chunk(len(kind.gates))[gate] for x in tensors for gate in kind.gates]
        return torch.cat(gates).unflatten(0, (count, -1))

    return rearranged(("gates", kind.gates, count), arrange, [x for group in directions for x in group])


def _is_zero(state: Tensor) -> bool:
    operator, arguments, _ = produced_by(state)
    if operator is torch.ops.aten.slice.Tensor:
        return _is_zero(arguments[0])
    return operator in (torch.ops.aten.zeros.default, torch.ops.aten.new_zeros.default)


def _first_rows(x: Tensor, count: Any) -> Tensor:
    return onnx_op("Slice", x, [0], [count], [-2], shape=(*x.shape[:-2], count, x.shape[-1]))


def _fused_layer(
    kind: Kind, x: Tensor, states: States, weights: Sequence[Weights], lengths: Tensor | None
) -> tuple[Tensor, States]:
    (steps, batch, _), count, size = x.shape, len(weights), weights[0].hidden.shape[1]
    # An empty batch ends the process in ONNX Runtime, so it is given one row.
    rows = batch if lengths is not None or known(batch > 0) else torch.sym_max(batch, 1)

    def filled(tensor: Tensor) -> Tensor:
        shape = tensor.shape[0], rows, tensor.shape[2]
        return tensor if rows is batch else onnx_op("Pad", tensor, [0, 0, 0, 0, rows - batch, 0], shape=shape)

    initial = [None if _is_zero(state) else filled(state) for state in states]
    biases = [[w.input_bias, w.hidden_bias] for w in weights]
    attributes: dict[str, Any] = {"direction": "bidirectional"} if count == 2 else {}
    if kind is GRU:
        attributes["linear_before_reset"] = 1
    if kind.activation:
        attributes["activations"] = [kind.activation] * count
    inputs = [
        filled(x),
        _in_onnx_order(kind, [[w.input] for w in weights]),
        _in_onnx_order(kind, [[w.hidden] for w in weights]),
        None if weights[0].input_bias is None else _in_onnx_order(kind, biases),
        None if lengths is None else lengths.int(),
        *initial,
    ]
    shapes = [(steps, count, rows, size), *[(count, rows, size)] * len(states)]
    outputs = [(x.dtype, shape) for shape in shapes]
    results = onnx_outputs(kind.operator, *inputs, outputs=outputs, hidden_size=size, **attributes)
    y, *finals = (result if rows is batch else _first_rows(result, batch) for result in results)
    return y.squeeze(1) if count == 1 else y.transpose(1, 2).flatten(2), finals


def _scan(kind: Kind, x: Tensor, states: States, w: Weights, valid: Tensor | None) -> tuple[Tensor, States]:
    from_inputs = F.linear(x, w.input, w.input_bias)

    def body(time: Any, outputs: list[Tensor], *old: Tensor) -> tuple[Any, ...]:
        new = list(kind.step(from_inputs[time], F.linear(old[0], w.hidden, w.hidden_bias), old))
        if w.projection is not None:
            new[0] = F.linear(new[0], w.projection)
        if valid is not None:
            new = [torch.where(valid[time], a, b) for a, b in zip(new, old, strict=True)]
        return [*outputs, new[0]], *new

    outputs, *finals = for_loop(x.shape[0], body, ([], *states))
    return concatenate(outputs, 0, new_axis=True), finals


def _looped_layer(
    kind: Kind, x: Tensor, states: States, weights: Sequence[Weights], lengths: Tensor | None
) -> tuple[Tensor, States]:
    valid = None if lengths is None else torch.arange(x.shape[0])[:, None, None] < lengths[:, None]
    y, finals = _scan(kind, x, [state[0] for state in states], weights[0], valid)
    if len(weights) == 1:
        return y, [state[None] for state in finals]
    valid = None if valid is None else valid.flip(0)
    back, others = _scan(kind, x.flip(0), [state[1] for state in states], weights[1], valid)
    return torch.cat([y, back.flip(0)], 2), [torch.stack(pair) for pair in zip(finals, others, strict=True)]


def run_layers(
    kind: Kind,
    x: Tensor,
    states: Tensor | States,
    lengths: Tensor | None,
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """The outputs and the final states. What the outputs hold beyond `lengths` is unspecified."""
    check(x.shape[0] > 0, "RuntimeError: Expected sequence length to be larger than 0 in RNN")
    states, count = [states] if isinstance(states, Tensor) else states, 1 + bidirectional
    each = len(parameters) // (layers * count)
    groups: list[list[Any]] = [list(parameters[i : i + each]) for i in range(0, len(parameters), each)]
    weights = [Weights(*(g if has_biases else [*g[:2], None, None, *g[2:]])) for g in groups]
    # ONNX has no projection, and ONNX Runtime has no recurrent kernel for float64.
    fuses = weights[0].projection is None and x.dtype != torch.float64 and not x.is_complex()
    layer = _fused_layer if fuses else _looped_layer
    finals = []
    for start in range(0, len(weights), count):
        x = F.dropout(x, dropout) if start and train and dropout else x
        own = states if layers == 1 else [state[start : start + count] for state in states]
        x, final = layer(kind, x, own, weights[start : start + count], lengths)
        finals.append(final)
    return x, *(torch.cat(column) if layers > 1 else column[0] for column in zip(*finals, strict=True))


def run_batch(kind: Kind, x: Tensor, states: Tensor | States, *options: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of `aten.lstm.input` and its kin."""
    *options_, batch_first = options
    y, *finals = run_layers(kind, x.transpose(0, 1) if batch_first else x, states, None, *options_)
    return y.transpose(0, 1) if batch_first else y, *finals
