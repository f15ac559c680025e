"""A model with inputs that it accepts, and weights that make its outputs depend on them."""

import contextlib
import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import support
import torch
from torch.utils._pytree import tree_map_only

TOLERANCE = 1e-3
_JITTERED_RUNS = 4
_MASKING_VALUE = 1e8  # larger values stand for infinity, and say nothing of an output's size


class Unfit(Exception):
    """The model cannot show whether a graph is right."""

    def __init__(self, verdict, reason):
        super().__init__(reason)
        self.verdict = verdict

    @classmethod
    def after(cls, failures):
        """Sums up pairs of an attempt and its error. A model that ran says more than one that did not."""
        failures = sorted(failures, key=lambda failure: not isinstance(failure[1], cls))
        lines = [f"{_one_line(e)} ({attempt})" for attempt, e in failures]
        return cls(getattr(failures[0][1], "verdict", "not buildable"), "\n".join(lines))


def _one_line(error):
    text = " ".join(str(error).split())[:200]
    return text if isinstance(error, Unfit) else f"{type(error).__name__}: {text}"


class Call(torch.nn.Module):
    """Calls a model with a dict of tensors as keywords, and returns every tensor of its result."""

    def __init__(self, net):
        super().__init__()
        self.net, self.left_out = net, ()

    def forward(self, inputs):
        result = self.net(**inputs)
        if self.left_out:
            result = [field for name, field in result.items() if name not in self.left_out]
        return tensors_in(result)

    @torch.no_grad()
    def leave_out_varying_fields(self, all_inputs):
        """No graph can return a field that holds a tensor for each image, say: its outputs are fixed."""
        results = [self.net(**copy.deepcopy(inputs)) for inputs in all_inputs]
        names = results[0] if isinstance(results[0], Mapping) else ()
        self.left_out = [name for name in names if len({len(tensors_in(x.get(name))) for x in results}) > 1]


@dataclass
class Case:
    """`inputs[0]` is the example. Each input is the model's one argument: a list or dict of tensors."""

    model: torch.nn.Module
    inputs: list
    expected: list
    description: str

    @property
    def dynamic_shapes(self):
        """An axis is dynamic if the inputs differ in it, and axes that always agree share a name."""
        names = {}

        def dynamic_axes(key):
            sizes = zip(*(inputs[key].shape for inputs in self.inputs), strict=True)
            return {
                axis: names.setdefault(seen, f"size_{len(names)}")
                for axis, seen in enumerate(sizes)
                if len(set(seen)) > 1
            }

        example = self.inputs[0]
        if isinstance(example, dict):
            return {"inputs": {key: dynamic_axes(key) for key in example}}
        return {"inputs": [dynamic_axes(index) for index in range(len(example))]}

    def to(self, device):
        self.model.to(device)
        self.inputs = torch.utils._pytree.tree_map(lambda x: x.to(device), self.inputs)
        self.expected = [run_eagerly(self.model, inputs) for inputs in self.inputs]


def tensors_in(result):
    return [leaf for leaf in support.leaves(result) if isinstance(leaf, torch.Tensor)]


def picture(shape):
    """Noise with a colour and a contrast for each plane, since pooling makes all plain noise alike."""
    planes = (*shape[:-2], 1, 1)
    return torch.randn(shape) * (0.5 + torch.rand(planes)) + torch.randn(planes)


def describe(inputs):
    named = inputs.items() if isinstance(inputs, dict) else (("", x) for x in inputs)
    return ", ".join(f"{name}{list(x.shape)}" for name, x in named)


@torch.no_grad()
def run_eagerly(model, inputs):
    return [support.array(x) for x in model(copy.deepcopy(inputs))]


class _FirstOfTies(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.sort, torch.Tensor.sort, torch.argsort, torch.Tensor.argsort) and len(args) == 1:
            kwargs = (kwargs or {}) | {"stable": True}
        return (_stable_topk if func in (torch.topk, torch.Tensor.topk) else func)(*args, **(kwargs or {}))


def _stable_topk(input, k, dim=-1, largest=True, sorted=True):
    ranked = input.sort(dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([part.narrow(dim, 0, k) for part in ranked])


def with_first_of_ties(model, inputs):
    """Eager's result if topk and sort take the first of equal values, as ONNX does. torch leaves it open."""
    with _FirstOfTies():
        return run_eagerly(model, inputs)


@torch.no_grad()
def is_within_rounding(model, inputs, got, expected):
    """Whether float64, or a change of each weight's last bits, moves eager about as far as the graph is."""
    if [(x.dtype, x.shape) for x in got] != [(x.dtype, x.shape) for x in expected]:
        return False
    reach = np.zeros(len(expected))
    for _ in range(_JITTERED_RUNS):
        jittered = copy.deepcopy(model)
        for weight in filter(torch.is_floating_point, jittered.parameters()):
            weight.mul_(1 + 2 * torch.finfo(torch.float32).eps * torch.randn_like(weight))
        reach = np.maximum(reach, list(map(_distance, run_eagerly(jittered, inputs), expected)))
    with contextlib.suppress(RuntimeError):  # not every model runs in float64
        wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, inputs)
        reach = np.maximum(
            reach, list(map(_distance, run_eagerly(copy.deepcopy(model).double(), wide), expected))
        )
    pairs = zip(got, expected, reach, strict=True)
    return all(
        not difference([have], [want]) or _distance(have, want) <= 4 * far for have, want, far in pairs
    )


def _distance(a, b):
    if a.shape != b.shape:
        return 0
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    return np.abs(a[unequal].astype(np.float64) - b[unequal]).max(initial=0)


def difference(got, expected, tolerance=TOLERANCE):
    """Says where two results differ. An element may be off by a share of its own and its output's size."""
    if len(got) != len(expected):
        return f"{len(got)} outputs, expected {len(expected)}"
    for index, (have, want) in enumerate(zip(got, expected, strict=True)):
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            return f"output {index} is {have.dtype}{[*have.shape]}, expected {want.dtype}{[*want.shape]}"
        if want.dtype.kind == "f":
            ordinary = np.abs(want[np.abs(want) < _MASKING_VALUE].astype(np.float64))
            size = ordinary.mean() if ordinary.size else 0
            off = ~np.isclose(have, want, tolerance, tolerance * size, equal_nan=True)
        else:
            off = have != want
        if off.any():
            first = f"{have[off].flat[0]:.6g} for {want[off].flat[0]:.6g}"
            return f"output {index} differs in {off.sum()} of {off.size} elements, first {first}"
    return None


def make_case(model, example, other_values, other_sizes, description):
    """Raises what the model raises on the first two inputs, and drops the other sizes that it rejects."""
    inputs = [example, other_values]
    expected = [run_eagerly(model, given) for given in inputs]
    if not expected[0]:
        raise Unfit("not buildable", "the result holds no tensor")
    if difference(run_eagerly(model, example), expected[0], TOLERANCE / 100):
        raise Unfit("random", "two calls on the same input differ")
    if any(x.size and np.isnan(x).all() for x in expected[0]):
        raise Unfit("constant", "an output is all NaN")
    if not difference(expected[1], expected[0], 10 * TOLERANCE):
        raise Unfit("constant", "no output varies with the input")
    for given in other_sizes:
        try:
            expected.append(run_eagerly(model, given))
        except Exception:
            description += f"; eager rejects {describe(given)}"
        else:
            inputs.append(given)
    if isinstance(model, Call) and len(set(map(len, expected))) > 1:
        model.leave_out_varying_fields(inputs)
        expected = [run_eagerly(model, given) for given in inputs]
        description += f"; without {', '.join(model.left_out)}"
    return Case(model, inputs, expected, description)


@torch.no_grad()
def redraw_weights(model, gain=1):
    """Gives each layer about this gain. Initialisations for training switch whole branches off."""
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight.is_floating_point() and weight.numel():
                _redraw(module, name, weight, gain)
        for name, buffer in module.named_buffers(recurse=False):
            is_saved = name not in module._non_persistent_buffers_set
            if is_saved and buffer.is_floating_point() and buffer.ndim > 1 and not buffer.any():
                buffer.normal_()  # a codebook


def _redraw(module, name, weight, gain):
    is_convolution = isinstance(module, torch.nn.modules.conv._ConvNd) and weight.ndim > 2
    is_linear = isinstance(module, torch.nn.Linear) and weight.ndim == 2
    if isinstance(module, torch.nn.Embedding):
        weight.normal_(std=0.5)
    elif is_convolution:
        weight.normal_(std=gain / math.sqrt(weight[0].numel()))
    elif is_linear or weight.squeeze().ndim > 1:
        weight.normal_(std=gain / math.sqrt(max(weight.shape[-2:]) if weight.ndim > 2 else weight.shape[-1]))
    elif "bias" in name:
        weight.normal_(std=0.1)
    elif not 0.1 < weight.abs().max() < 1e4:
        weight.uniform_(0.2, 0.6)
    else:
        weight.mul_(torch.empty_like(weight).uniform_(0.8, 1.2))


@torch.no_grad()
def calibrate_batch_norms(model, inputs):
    """Sets the running statistics from one call, as training would have."""

    def calibrate(norm, args):
        if args and args[0].ndim > 1 and args[0].shape[1:2] == norm.running_var.shape:
            channels = args[0].transpose(0, 1).flatten(1)
            variance = channels.var(1, correction=0)
            # A few samples can agree by chance, and a tiny variance would magnify rounding errors.
            norm.running_var.copy_(variance + variance.mean() + 0.01 * channels.square().mean())
            norm.running_mean.copy_(channels.mean(1))

    norms = [module for module in model.modules() if getattr(module, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    try:
        if norms:
            model(copy.deepcopy(inputs))
    finally:
        for hook in hooks:
            hook.remove()
