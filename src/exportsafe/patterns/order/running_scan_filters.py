"""torchaudio's recursive filters, known by the names of their operators.

A Loop over single samples is slow, so a block of samples is filtered by one matrix product, and the Loop
only hands the last outputs of each block on to the next.
"""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.order.running_scan import PATTERN
from exportsafe.rules import build_tensor, check, cond, for_loop, onnx_op

_BLOCK = 128
# Rounding grows by what a block makes of a past output of 1. Beyond this, float64 would not hide it.
_LARGEST_GAIN = {torch.float32: 1e7, torch.float64: 1e3}
_OVERDRIVE_POLE = 0.995


def _scan(step: Any, count: Any, state: Tensor) -> Tensor:
    """What `step(index, state)` gives beside the next state, stacked."""

    def body(index: Any, state: Tensor, outputs: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        state, output = step(index, state)
        return state, [*outputs, output]

    return build_tensor(for_loop(count, body, (state, []))[1], state.dtype)


def _item(x: Tensor, index: Any) -> Tensor:
    return onnx_op("Gather", x, index, shape=x.shape[1:])


def _by_samples(x: Tensor, feedback: Tensor, past: Tensor) -> Tensor:
    samples, weights = x.movedim(-1, 0).unsqueeze(-1), feedback.unsqueeze(-1)

    def step(index: Any, past: Tensor) -> tuple[Tensor, Tensor]:
        output = _item(samples, index) - onnx_op("MatMul", past, weights, shape=samples.shape[1:])
        return torch.cat([past, output], -1)[..., 1:].reshape(past.shape), output

    return _scan(step, x.shape[-1], past).squeeze(-1).movedim(0, -1)


def _responses(feedback: Tensor, length: Any) -> tuple[Tensor, Tensor]:
    """A block's outputs for a 1 at each of its inputs, and for a 1 at each of the outputs before it."""
    channels, order = feedback.shape
    joins = torch.eye(order, dtype=feedback.dtype, device=feedback.device).expand(channels, order, order)
    to_past = _by_samples(feedback.new_zeros(channels, order, length), feedback, joins)
    # After its first sample, the impulse response is that to a last output of 1.
    start = feedback.new_ones(channels, 1)
    impulse = torch.cat([torch.zeros_like(start), start, to_past[:, -1]], 1)
    times = torch.arange(length, device=feedback.device)
    lags = (times - times.unsqueeze(1) + 1).clamp(min=0)
    return onnx_op("Gather", impulse, lags, shape=[channels, length, length], axis=1), to_past


def _by_blocks(x: Tensor, to_inputs: Tensor, to_past: Tensor, past: Tensor) -> Tensor:
    (channels, batch, samples), (order, length) = x.shape, to_past.shape[1:]
    count = (samples + length - 1) // length
    padding = [0, 0, 0, 0, 0, count * length - samples]
    padded = onnx_op("Pad", x, padding, shape=[channels, batch, count * length])
    from_rest = padded.view(channels, batch * count, length) @ to_inputs
    ends = from_rest[..., length - order :].reshape(channels, batch, count, order).movedim(2, 0)
    transition = to_past[..., length - order :].reshape(channels, order, order)

    def step(index: Any, past: Tensor) -> tuple[Tensor, Tensor]:
        return _item(ends, index) + onnx_op("MatMul", past, transition), past

    pasts = _scan(step, count, past).movedim(0, 2).reshape(channels, batch * count, order)
    outputs = (from_rest + pasts @ to_past).view(channels, batch, count * length)
    return onnx_op("Slice", outputs, [0], [samples], [2], shape=x.shape)


def _filtered(x: Tensor, feedback: Tensor, past: Tensor) -> Tensor:
    """y[t] = x[t] - feedback . y[t - order : t], with `past` before the first output.

    `x` is [channels, batch, time], `feedback` [channels, order] and `past` [channels, batch, order].
    """
    check(x.dtype in _LARGEST_GAIN, "a recursive filter takes float32 or float64")
    to_inputs, to_past = _responses(feedback.double(), torch.sym_max(_BLOCK, feedback.shape[1]))
    quick = _by_blocks(x.double(), to_inputs, to_past, past.double()).to(x.dtype)
    # A product would also spread a NaN or an infinity to the samples before it.
    is_sound = (to_past.abs() <= _LARGEST_GAIN[x.dtype]).all() & (quick.sum() * 0 == 0)
    return cond(is_sound, lambda: quick, lambda: _by_samples(x, feedback, past))


@PATTERN.rewrites("torchaudio::_lfilter_core_loop")
def lfilter_loop(x: Tensor, reversed_denominator: Tensor, padded_output: Tensor) -> Tensor:
    order = reversed_denominator.shape[1] - 1
    past = padded_output[..., :order]

    def run() -> Tensor:
        feedback = reversed_denominator[:, :order]
        return _filtered(x.transpose(0, 1), feedback, past.transpose(0, 1)).transpose(0, 1)

    outputs = cond((order == 0) | (x.numel() == 0), x.clone, run)
    return padded_output.copy_(torch.cat([past, outputs], -1))


@PATTERN.rewrites("torchaudio::_overdrive_core_loop")
def overdrive_loop(wave: Tensor, driven: Tensor, last_in: Tensor, last_out: Tensor, output: Tensor) -> Any:
    """Removes the offset of the driven signal with one pole, and mixes it with the original."""
    inputs = torch.cat([last_in.unsqueeze(1), driven], 1)
    pole = wave.new_full((1, 1), -_OVERDRIVE_POLE)
    centred = _filtered(inputs.diff().unsqueeze(0), pole, last_out.view(1, -1, 1))[0]
    last_in.copy_(inputs[:, -1])
    last_out.copy_(torch.cat([last_out.unsqueeze(1), centred], 1)[:, -1])
    return output.copy_(wave * 0.5 + centred * 0.75), last_in, last_out
