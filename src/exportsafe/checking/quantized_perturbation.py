"""Runs a quantized model as another correct runtime might.

A value near the middle between two levels may land on either, and that step spreads through the layers
after it. Only such close calls are changed here, so that a wrong scale or zero point stays unexplained.
"""

from __future__ import annotations

import re
from typing import Any

import torch
import torch.nn.functional as F

from exportsafe.checking import operators
from exportsafe.checking.perturbation import NOISE, Perturbation
from exportsafe.compat import eager

QUANTIZATION = "the choice between two quantization levels"

# How far a value may move before it is rounded, for each unit of a run's noise.
_FLOAT_ERROR = 5e-5  # in steps
_RECURRENT_ERROR = 5e-4  # of a first hidden state: how the later ones are rounded cannot be seen

_QUANTIZES = re.compile(
    r"(fake_)?quantize_(learnable_)?per_(tensor|channel)(_affine.*)?|fused_moving_avg_obs_fq_helper"
)
_PACKED_PRODUCT = re.compile(r"linear(_relu)?|conv(_transpose)?[123]d(_relu)?")
# The places of the input, the weight and the bias among the arguments.
_FLOAT_PRODUCTS = {"convolution": (0, 1, 2), "addmm": (1, 2, 0)}
_ROUNDS_TO_OWN_GRID = re.compile(
    r"(adaptive_)?avg_pool[23]d|mean|std|upsample_bilinear2d|grid_sampler_2d"
    r"|leaky_relu|gelu|sigmoid|tanh|hardsigmoid|cat"
)
_RESULT_SCALES = ("output_scale", "Y_scale_i", "scale")


class QuantizedPerturbation(Perturbation):
    """The same as its base for a model that quantizes nothing."""

    def __init__(self, run: int, coarse: bool) -> None:
        super().__init__(run, coarse)
        self._steps: dict[int, torch.Tensor] = {}  # of float tensors that lie on a grid, by their storage

    def call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = eager.operator_name(op)
        if _QUANTIZES.fullmatch(name) and operators.is_dense(args[0]):
            return self._quantize(op, args, kwargs)
        if name.startswith("dequantize") and isinstance(args[0], torch.Tensor):
            step = _step(args[0]) if args[0].is_quantized else args[1] if len(args) > 1 else 0
            return self._note_step(op(*args, **kwargs), step)
        if name in ("quantized_lstm", "quantized_gru"):
            return self._recurrent(op, eager.named_arguments(op, args, kwargs))
        if name.endswith("_dynamic") and (op.namespace == "quantized" or name.startswith("quantize")):
            return op(*eager.tree_map(self._before_choosing_a_scale, args[:2]), *args[2:], **kwargs)
        if not any(map(_is_quantized, eager.tree_leaves(args))):
            return self._on_floats(op, name, args, kwargs) if self._steps else super().call(op, args, kwargs)
        if op.namespace == "quantized" and _PACKED_PRODUCT.fullmatch(name):
            return self._packed_product(name, args[0], args[1], op(*args, **kwargs))
        if op.namespace == "quantized":
            return self._with_another_scale(op, eager.named_arguments(op, args, kwargs))
        if _ROUNDS_TO_OWN_GRID.fullmatch(name):
            return self._in_float(op, args, kwargs)
        return super().call(op, args, kwargs)

    def _dither(self, like: torch.Tensor) -> torch.Tensor:
        """All up and all down in the first two runs, so that each close call goes both ways."""
        self.freedoms.add(QUANTIZATION)
        noise = torch.full_like(like, (-1) ** self.run) if self.run < 2 else self._uniform(like)
        return (noise * NOISE[self.run]).to(like.dtype)

    def _other_bias(self, bias: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """An integer kernel adds its bias in whole units of the products."""
        unit = unit.flatten().to(bias)
        if len(unit) not in (1, bias.numel()) or not unit.all():
            return bias
        return (bias / unit).round() * unit if self.run < 2 else bias + self._uniform(bias) * unit / 2

    def _note_step(self, result: Any, step: Any) -> Any:
        values = result[0] if isinstance(result, tuple) else result
        if operators.is_dense(values) and values.is_floating_point():
            self._steps[values.untyped_storage().data_ptr()] = torch.as_tensor(step)
        return result

    def _step_of(self, x: Any) -> torch.Tensor | None:
        return self._steps.get(x.untyped_storage().data_ptr()) if operators.is_dense(x) else None

    def _quantize(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x, named = args[0], eager.named_arguments(op, args, kwargs)
        if not named.get("fake_quant_on", named.get("fake_quant_enabled", True)):
            return op(*args, **kwargs)
        step = torch.as_tensor(named.get("scale", named.get("scales")))
        if not isinstance(x, torch.nn.Parameter):  # for weights, the file holds torch's own levels
            x = x + self._dither(x) * (float(step.max()) * _FLOAT_ERROR)
        return self._note_step(op(x, *args[1:], **kwargs), step)

    def _on_floats(self, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A runtime turns a float layer between fake quantizations into an integer kernel."""
        if name in _FLOAT_PRODUCTS:
            x, weight, bias = _FLOAT_PRODUCTS[name]
            step, weight_step = self._step_of(args[x]), self._step_of(args[weight])
            if step is not None and weight_step is not None and args[bias] is not None:
                other = self._other_bias(args[bias], step.max() * weight_step)
                args = (*args[:bias], other, *args[bias + 1 :])
        step = self._step_of(args[0]) if args and not operators.rounds(op) else None
        result = super().call(op, args, kwargs)
        return result if step is None else self._note_step(result, step)

    def _before_choosing_a_scale(self, x: Any) -> Any:
        if not operators.is_dense(x) or not x.numel():
            return x
        return x + self._dither(x) * (x != 0) * (x.abs().max() / 128 * _FLOAT_ERROR)

    def _recurrent(self, op: Any, named: dict[str, Any]) -> Any:
        if not eager.holds_float16(named["params"][0]):
            source, states = "input" if "input" in named else "data", named["hx"]
            hidden = states if isinstance(states, torch.Tensor) else states[0]
            hidden = hidden + self._dither(hidden) * _RECURRENT_ERROR
            named["hx"] = hidden if isinstance(states, torch.Tensor) else [hidden, *states[1:]]
            named[source] = self._before_choosing_a_scale(named[source])
        return op(**named)

    def _packed_product(self, name: str, x: torch.Tensor, packed: Any, result: torch.Tensor) -> torch.Tensor:
        """In floating point, and so without the 16-bit overflow of some CPUs' kernels."""
        layer = name.removesuffix("_relu")
        weight, bias = getattr(torch.ops.quantized, f"{layer}_unpack")(packed)
        bias = None if bias is None else self._other_bias(bias, _step(x) * _step(weight))
        if layer == "linear":
            y = F.linear(x.dequantize(), weight.dequantize(), bias)
        else:
            sizes = packed.stride(), packed.padding(), packed.dilation(), packed.output_padding()
            stride, padding, dilation, extra = (size[2 - weight.ndim :] for size in sizes)
            options = stride, padding, dilation, "transpose" in layer, extra, packed.groups()
            y = torch.convolution(x.dequantize(), weight.dequantize(), bias, *options)
        y = y + self._dither(y) * (result.q_scale() * _FLOAT_ERROR)
        return _quantize_like(y if layer == name else y.relu(), result)

    def _with_another_scale(self, op: Any, named: dict[str, Any]) -> Any:
        result = op(**named)
        key = next((key for key in _RESULT_SCALES if named.get(key) is not None), None)
        if key is None or not _is_quantized(result):
            return result
        factor = 1 + float(self._dither(torch.zeros(()))) * _FLOAT_ERROR / 16
        other = op(**{**named, key: named[key] * factor})
        return _quantize_like(other.dequantize() / factor, result)

    def _in_float(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        y = op(*eager.tree_map_only(_is_quantized, torch.dequantize, args), **kwargs)
        result = op(*args, **kwargs)
        if not _is_quantized(result) or result.qscheme() != torch.per_tensor_affine:
            return result
        step, own = result.q_scale(), result.dequantize()
        y = y + self._dither(y) * (step * _FLOAT_ERROR)
        # A greater difference would mean that the quantized kernel is another function than the float one.
        return result.copy_(_quantize_like(y.clamp(own - step, own + step), result))


def _is_quantized(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_quantized


def _step(x: torch.Tensor) -> torch.Tensor:
    is_per_tensor = x.qscheme() == torch.per_tensor_affine
    return torch.tensor(x.q_scale()) if is_per_tensor else x.q_per_channel_scales().float()


def _quantize_like(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return torch.quantize_per_tensor(x, like.q_scale(), like.q_zero_point(), like.dtype)
