"""Every public class of torch.nn and function of torch.nn.functional, on samples from torch's databases."""

import inspect

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree as pytree

from zoo import layer_samples
from zoo.cases import Unfit, calibrate_batch_norms, make_case, redraw_weights, run_eagerly, tensors_in

PACKAGES = ()
_SAMPLES = 3


class Apply(torch.nn.Module):
    """One call: the sample's tensors are the inputs, and its other arguments are constants."""

    def __init__(self, target, args, kwargs):
        super().__init__()
        self.target = target
        self.flat, self.spec = pytree.tree_flatten((tuple(args), kwargs))

    def example(self):
        return [x.detach().clone() for x in self.flat if isinstance(x, torch.Tensor)]

    def forward(self, inputs):
        supply = iter(inputs)
        flat = [next(supply) if isinstance(x, torch.Tensor) else x for x in self.flat]
        args, kwargs = pytree.tree_unflatten(flat, self.spec)
        return tensors_in(self.target(*args, **kwargs))


def names():
    classes = [n for n, v in vars(torch.nn).items() if inspect.isclass(v) and issubclass(v, torch.nn.Module)]
    functions = [n for n, v in vars(torch.nn.functional).items() if inspect.isroutine(v) and n[0] != "_"]
    return sorted(f"nn.{name}" for name in classes) + sorted(f"F.{name}" for name in functions)


def _layer_calls(name):
    layer = getattr(torch.nn, name)
    if call := layer_samples.layer_calls().get(name):
        yield Apply(layer(*call[0]), call[1], {})
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": False}
    for info in (info for info in module_db if info.module_cls is layer):
        for sample in info.module_inputs_func(info, **options):
            made, given = sample.constructor_input, sample.forward_input
            # A packed sequence's batch sizes are a tensor that cannot be varied on its own.
            if given and not any(isinstance(x, torch.nn.utils.rnn.PackedSequence) for x in given.args):
                yield Apply(layer(*made.args, **made.kwargs), given.args, given.kwargs)


def _function_calls(name):
    function = getattr(torch.nn.functional, name)
    if args := layer_samples.function_calls().get(name):
        yield Apply(function, args, {})
    # An in-place or indexed form takes the plain form's arguments.
    plain = "nn.functional." + name.removesuffix("_with_indices").removesuffix("_")
    for op in (op for op in op_db if plain in (op.name, *(alias.name for alias in op.aliases))):
        dtype = torch.float32 if torch.float32 in op.supported_dtypes("cpu") else torch.int64
        for sample in op.sample_inputs_func(op, "cpu", dtype, False):
            yield Apply(function, (sample.input, *sample.args), sample.kwargs)


def _other_values(inputs):
    """Floats are shuffled and shrunk, which keeps their domain. Later integers are indices, and stay."""

    def vary(position, x):
        if position and not x.is_floating_point():
            return x
        shuffled = x.flatten()[torch.randperm(x.numel())].reshape(x.shape)
        return (
            shuffled * torch.empty(x.shape).uniform_(0.5, 1).to(x.dtype)
            if x.is_floating_point()
            else shuffled
        )

    return [vary(position, x) for position, x in enumerate(inputs)]


def _other_batches(model, example):
    """Inputs with the first axis resized, in as few of the tensors that share its size as eager accepts."""
    batch = len(example[0]) if example[0].ndim else 0
    sharing = [position for position, x in enumerate(example) if x.ndim and len(x) == batch]

    def resized(positions, size):
        rows = torch.arange(size) % batch
        return [x[rows] if position in positions else x for position, x in enumerate(example)]

    for count in range(1, len(sharing) + 1) if batch > 1 else ():
        try:
            run_eagerly(model, larger := resized(sharing[:count], batch + 3))
        except Exception:
            continue
        return [larger, resized(sharing[:count], 1)]
    return []


def _case(model, description):
    example = model.eval().example()
    run_eagerly(model, example)  # a lazy layer makes its weights now
    redraw_weights(model)
    calibrate_batch_norms(model, example)
    return make_case(model, example, _other_values(example), _other_batches(model, example), description)


def build(name):
    if name in layer_samples.WITHOUT_SAMPLE:
        raise Unfit("not buildable", layer_samples.WITHOUT_SAMPLE[name])
    kind, _, short_name = name.partition(".")
    calls = list(_layer_calls(short_name) if kind == "nn" else _function_calls(short_name))
    usable = [
        (number, call) for number, call in enumerate(calls) if (xs := call.example()) and xs[0].numel() > 1
    ]
    if not usable:
        raise Unfit("not buildable", "no sample: add one to benchmarks/zoo/layer_samples.py")
    cases, failures = [], []
    for part in range(_SAMPLES):  # one sample from each part of the list, if possible with a batch above 1
        samples = usable[part * len(usable) // _SAMPLES : (part + 1) * len(usable) // _SAMPLES]
        for number, call in sorted(samples, key=lambda sample: len(sample[1].example()[0]) == 1):
            try:
                cases.append(_case(call, f"sample {number}"))
                break
            except Exception as error:
                failures.append((f"sample {number}", error))
    if not cases:
        raise Unfit.after(failures) from failures[0][1]
    return cases
