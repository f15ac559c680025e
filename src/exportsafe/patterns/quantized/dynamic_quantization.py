"""Layers with quantized weights that take floats, and quantize them anew on every call."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.patterns.quantized._shared.grids import as_operand, choose_grid, dequantize, quantize, snap
from exportsafe.patterns.quantized._shared.operands import named, on_floats, once_for, refuse, spellings
from exportsafe.patterns.quantized._shared.packing import Layer, is_qnnpack, unpack_linear
from exportsafe.patterns.quantized.quantized_layer import convolution_of, convolve
from exportsafe.patterns.sequences._shared import recurrence
from exportsafe.patterns.sequences._shared.recurrence import States
from exportsafe.rules import Pattern, check, concatenate, for_loop, onnx_op, operator_name, rearranged

aten = torch.ops.aten

PATTERN = Pattern(
    "dynamic-quantization",
    title="A dynamically quantized model",
    cause="Its layers keep their weights in packed objects, which torch.export cannot trace.",
    cure="The graph chooses each input's scale as torch does, and multiplies with MatMulInteger. "
    "A recurrent layer becomes a Loop of such products.",
)


def _from_halves(weight: Tensor) -> Tensor:
    """Stored in float16. As in torch, the arithmetic is in float32."""
    return onnx_op(
        "Cast", named(once_for(weight, weight.half), "weight"), dtype=torch.float32, to=torch.float32
    )


def _product(x: Tensor, layer: Layer, reduce_range: bool) -> Tensor:
    if not layer.is_quantized:
        return F.linear(x, _from_halves(layer.weight), layer.bias)
    source = choose_grid(x, torch.uint8, reduce_range and not is_qnnpack())
    rows, (levels, grid) = quantize(x, source), layer.levels()
    columns = rearranged("transposed", torch.t, [levels])
    zero_points = as_operand(source.zero_point, source.dtype), as_operand(grid.zero_point, grid.dtype)
    shape = (*x.shape[:-1], levels.shape[0])
    sums = onnx_op("MatMulInteger", rows, columns, *zero_points, shape=shape, dtype=torch.int32)
    y = sums.float() * (as_operand(source.scale, torch.float32) * as_operand(grid.scale, torch.float32))
    return y if layer.bias is None else y + layer.bias


@PATTERN.intercepts(
    *spellings("linear_dynamic linear_dynamic_fp16 linear_relu_dynamic linear_relu_dynamic_fp16")
)
@on_floats
def linear(x: Tensor, packed: Any, reduce_range: bool = False) -> Tensor:
    y = _product(x, unpack_linear(packed), reduce_range)
    return y.relu() if "relu" in operator_name() else y


@PATTERN.intercepts(*spellings("conv{}d_dynamic conv_transpose{}d_dynamic"))
@on_floats
def convolution(x: Tensor, packed: Any, reduce_range: bool) -> Tensor:
    """torch rounds the result to the grid that it chose for the input."""
    layer, transposed = convolution_of(operator_name(), packed)
    grid = choose_grid(x, torch.uint8, reduce_range and not is_qnnpack())
    return snap(convolve(snap(x, grid), dequantize(*layer.levels()), layer.bias, layer, transposed), grid)


@PATTERN.intercepts(*spellings(" ".join(f"quantized_{kind}_cell_dynamic" for kind in recurrence.KINDS)))
@on_floats
def cell(x: Tensor, states: Any, input_weights: Any, hidden_weights: Any, *biases: Any) -> Any:
    """The biases that count are those packed with the weights."""
    kind = recurrence.KINDS[operator_name().removeprefix("quantized_").removesuffix("_cell_dynamic")]
    old = states if kind is recurrence.LSTM else [states]
    check(x.shape[0] == old[0].shape[0], "RuntimeError: Input batch size doesn't match hidden batch size")
    from_input = _product(x, unpack_linear(input_weights), True)
    new = kind.step(from_input, _product(old[0], unpack_linear(hidden_weights), True), old)
    return tuple(new) if kind is recurrence.LSTM else new[0]


def _unpack_cell(packed: Any) -> tuple[list[Layer], bool]:
    """The products for the input and for the hidden state, and whether they reduce the range."""
    kind, _, _, flags, products = once_for(packed, lambda: packed.__getstate__()[0])
    if kind not in ("quantized_dynamic", "quantized_fp16"):
        refuse("this recurrent layer is packed in a legacy format", "quantize it again with quantize_dynamic")
    return [*map(unpack_linear, products)], any(flags)


def _float_parameters(packed: Sequence[Any]) -> list[Any] | None:
    """The parameters of the float layer, if the weights are only stored in float16."""
    parameters = []
    for layers, _ in map(_unpack_cell, packed):
        if layers[0].is_quantized:
            return None
        parameters += [*(_from_halves(layer.weight) for layer in layers), *(layer.bias for layer in layers)]
    return parameters


def _scan(
    kind: recurrence.Kind, x: Tensor, states: States, packed: Any, valid: Tensor | None
) -> tuple[Tensor, States]:
    """As in torch, all steps' inputs share one scale, and each hidden state has its own.

    Every grid holds 0, so the rows that are zeroed where `valid` is false do not sway the choice.
    """
    (for_input, for_hidden), reduce_range = _unpack_cell(packed)
    from_inputs = _product(x, for_input, reduce_range)

    def masked(time: Any, tensor: Tensor, other: Any) -> Tensor:
        return tensor if valid is None else torch.where(valid[time], tensor, other)

    def body(time: Any, outputs: list[Tensor], *old: Tensor) -> tuple[Any, ...]:
        new = kind.step(from_inputs[time], _product(masked(time, old[0], 0.0), for_hidden, reduce_range), old)
        return [*outputs, masked(time, new[0], 0.0)], *map(functools.partial(masked, time), new, old)

    outputs, *finals = for_loop(x.shape[0], body, ([], *states))
    return concatenate(outputs, 0, new_axis=True), finals


def _layers(
    kind: recurrence.Kind, x: Tensor, states: Any, valid: Tensor | None, packed: Sequence[Any], *options: Any
) -> tuple[Tensor, ...]:
    _, _, dropout, train, bidirectional = options[:5]
    check(x.shape[0] > 0, "RuntimeError: Expected sequence length to be larger than 0 in RNN")
    states, count, finals = [states] if isinstance(states, Tensor) else states, 1 + bidirectional, []
    for index in range(0, len(packed), count):
        x = F.dropout(x, dropout) if index and train and dropout else x
        y, final = _scan(kind, x, [state[index] for state in states], packed[index], valid)
        finals.append(final)
        if bidirectional:
            starts, flipped = [state[index + 1] for state in states], None if valid is None else valid.flip(0)
            back, final = _scan(kind, x.flip(0), starts, packed[index + 1], flipped)
            finals.append(final)
            y = torch.cat([y, back.flip(0)], 2)
        x = y
    return x, *(torch.stack(column) for column in zip(*finals, strict=True))


@PATTERN.intercepts(*spellings("aten::quantized_lstm aten::quantized_gru"))
@on_floats
def recurrent_layers(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    name = operator_name().removeprefix("quantized_")
    kind = recurrence.KINDS[name]
    is_padded = isinstance(rest[2], bool)  # `has_biases`, which a packed sequence's batch sizes push back
    place = 1 if is_padded else 2
    if (parameters := _float_parameters(rest[place])) is not None:
        return getattr(torch, name)(x, *rest[:place], parameters, *rest[place + 1 : 8])
    if is_padded:
        states, packed, *options = rest
        batch_first = options[5]
        y, *finals = _layers(kind, x.transpose(0, 1) if batch_first else x, states, None, packed, *options)
        return y.transpose(0, 1) if batch_first else y, *finals
    batch_sizes, states, packed, *options = rest
    padded, lengths = aten._pad_packed_sequence(x, batch_sizes, False, 0.0, -1)
    valid = torch.arange(padded.shape[0])[:, None, None] < lengths[:, None]
    y, *finals = _layers(kind, padded, states, valid, packed, *options)
    return aten._pack_padded_sequence(y, lengths, False)[0], *finals
