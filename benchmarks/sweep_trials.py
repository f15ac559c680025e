"""The calls that the operator sweep makes, and how each is judged."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch.utils import _pytree as pytree

import exportsafe

WORST_FIRST = ("wrong", "fails", "refused", "ok")
CHECKS = ("samples", "dtypes", "edges", "shapes")
DTYPES = (torch.float64, torch.float16, torch.int64, torch.uint8, torch.bool)
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2}
EDGES = ((0.0, 1.0, -1.0, 0.5, 1e-20, 30.0, -30.0), (math.inf, -math.inf, 0.0), (math.nan,))


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


class Call(torch.nn.Module):
    """One call of an operator: the sample's tensors are inputs, and its other arguments constants."""

    def __init__(self, op, sample):
        super().__init__()
        self.op = op
        self.flat, self.spec = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.eval()

    def example(self):
        return tuple(x.detach().clone() for x in self.flat if isinstance(x, torch.Tensor))

    def arguments(self, tensors):
        supply = iter(tensors)
        flat = [next(supply) if isinstance(x, torch.Tensor) else x for x in self.flat]
        return pytree.tree_unflatten(flat, self.spec)

    def forward(self, *tensors):
        args, kwargs = self.arguments(tensors)
        return [x for x in pytree.tree_leaves(self.op(*args, **kwargs)) if x is not None]


@dataclass
class Trial:
    """One export, on the first of `runs`, each of which is a pair of inputs and eager's results."""

    model: Call
    runs: list[tuple[tuple[torch.Tensor, ...], list[np.ndarray]]]
    dynamic_shapes: Any = None

    @property
    def description(self):
        args, kwargs = self.model.arguments(map(_describe, self.model.example()))
        return ", ".join([*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())])[:200]


def _describe(x):
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def _array(value):
    tensor = torch.as_tensor(value).resolve_conj()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy(force=True).copy()


def _runs(model, candidates):
    """Those inputs that eager accepts, and that NumPy can carry to the runtime."""
    runs = []
    for inputs in candidates:
        try:
            list(map(_array, inputs))
            with torch.no_grad():
                runs.append((inputs, [_array(x) for x in model(*(x.clone() for x in inputs))]))
        except Exception:
            continue
    return runs


def _with_edges(inputs, values):
    """A third of each floating-point tensor is replaced, at places that differ between tensors."""

    def spoil(x):
        if not x.is_floating_point():
            return x
        chosen = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape)]
        return torch.where(torch.rand(x.shape) < 1 / 3, chosen, x)

    return tuple(map(spoil, inputs))


def _resized(inputs, size, new_size):
    """Cuts or repeats every axis that has this size. Repeats are scaled, or they would make ties."""

    def resize(x):
        for axis in (axis for axis, own in enumerate(x.shape) if own == size):
            x = x.index_select(axis, torch.arange(new_size) % size)
            if x.is_floating_point() and new_size > size:
                repeats = x.narrow(axis, size, new_size - size)
                repeats *= 1 - torch.rand(repeats.shape) / 2
        return x

    return tuple(map(resize, inputs))


def _spread(items, count):
    return [
        items[i] for i in sorted({len(items) * (2 * k + 1) // (2 * count) for k in range(count)}) if items
    ]


def _drops_out(op, sample):
    """Attention is random for some arguments only."""
    if op.name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0 and sample.kwargs.get("training", True)
    return sample.kwargs.get("dropout_p", 0) > 0


def _calls(op, dtype):
    torch.manual_seed(0)
    # op.sample_inputs() would inspect the stack, which takes longer than an export.
    samples = op.sample_inputs_func(op, "cpu", dtype, False)
    calls = [Call(op.op, sample) for sample in samples if not _drops_out(op, sample)]
    return calls, [call for call in calls if all(x.ndim and x.numel() for x in call.example()[:1])] or calls


def _dynamic_trial(model):
    """Every axis longer than 1 is dynamic; each size in turn is made smaller, larger and 1."""
    example = model.example()
    sizes = sorted({size for x in example for size in x.shape if size > 1})
    others = [_resized(example, size, new) for size in sizes for new in (size - 1, size + 2, 1)]
    shapes = tuple({axis: torch.export.Dim.AUTO for axis, n in enumerate(x.shape) if n > 1} for x in example)
    runs = _runs(model, [example])
    return Trial(model, runs and runs + _runs(model, others), (shapes,)) if sizes else Trial(model, [])


def _candidates(op, check, samples):
    calls, ordinary = _calls(op, torch.float32)
    few = _spread(ordinary, (samples + 1) // 2)
    if check == "samples":
        return [Trial(call, _runs(call, [call.example()])) for call in _spread(calls, samples)]
    if check == "dtypes":
        dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
        chosen = [call for dtype in dtypes for call in _spread(_calls(op, dtype)[1], (samples + 3) // 4)]
        return [Trial(call, _runs(call, [call.example()])) for call in chosen]
    if check == "edges":
        return [
            Trial(call, _runs(call, [call.example(), *(_with_edges(call.example(), v) for v in EDGES)]))
            for call in few
        ]
    return list(map(_dynamic_trial, few))


def trials(op, checks, samples):
    for check in checks:
        yield from ((check, trial) for trial in _candidates(op, check, samples) if trial.runs)


def _export(export, model, inputs, dynamic_shapes, **options):
    program = export(model, inputs, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False, **options)
    return program.model_proto


EXPORTERS = {
    # Unverified, so that a wrong graph counts as wrong and not as a refusal.
    "exportsafe": lambda *call: _export(exportsafe.export, *call, verify=False),
    "stock": lambda *call: _export(torch.onnx.export, *call),
}


def _difference(got, expected):
    have, want = ([f"{x.dtype}{list(x.shape)}" for x in side] for side in (got, expected))
    if have != want:
        return f"gives {' '.join(have)}, expected {' '.join(want)}"
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        tolerance = TOLERANCES.get(b.dtype.name)
        same = a == b if tolerance is None else np.isclose(a, b, tolerance, tolerance, equal_nan=True)
        if not np.all(same):
            return (
                f"output {index} has {a[~same].flat[0]} for {b[~same].flat[0]}, and {np.sum(~same) - 1} more"
            )
    return None


def _reason(error):
    while error.__cause__ is not None and not isinstance(error, exportsafe.ExportError):
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(getattr(error, 'cause', error)).split())[:240]}"


def judge(trial, export):
    try:
        proto = export(trial.model, trial.model.example(), trial.dynamic_shapes)
    except Exception as error:
        return Outcome("refused", _reason(error))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2  # some kernels race, which one thread hides
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        onnx.checker.check_model(proto)
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        return Outcome("fails", _reason(error))
    outcome = Outcome("ok")
    for number, (inputs, expected) in enumerate(trial.runs):
        where = f"run {number} ({', '.join(map(_describe, inputs))}): " if number else ""
        try:
            feed = {node.name: _array(x) for node, x in zip(session.get_inputs(), inputs, strict=False)}
            got = session.run(None, feed)
        except Exception as error:
            outcome = Outcome("fails", where + _reason(error))
            continue
        if problem := _difference(got, expected):
            return Outcome("wrong", where + problem)
    return outcome
