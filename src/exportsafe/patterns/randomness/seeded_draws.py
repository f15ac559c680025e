from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import Function
from exportsafe.patterns.randomness import random_sampling
from exportsafe.patterns.randomness._shared import fills
from exportsafe.patterns.randomness._shared.fills import fill
from exportsafe.patterns.randomness._shared.streams import Source
from exportsafe.rules import Integer, Pattern, Tier, broadcast, decline, known_data, operator_name

aten = torch.ops.aten
PATTERN = Pattern(
    "seeded-draws",
    title="torch.manual_seed inside the model",
    cause="The seed is dropped, so the graph draws other numbers than eager, and new ones on each call.",
    cure="A draw of fixed size is stored as a constant. For a run-time size or seed, the graph runs the "
    "Mersenne Twister of torch's CPU generator.",
)


def _seeded(rule: Function) -> Function:
    """Asks a rule only for a generator that the model has seeded, and gives it that source first."""

    def run(*args: Any, generator: torch.Generator | None = None, **options: Any) -> Any:
        source = Source(generator)
        if source.is_seeded:
            return rule(source, *args, **options)
        return decline("the model has not seeded the generator")

    return run


def _template(
    like: Any, dtype: Any = None, device: Any = None, memory_format: Any = None, **_: Any
) -> Tensor:
    """A tensor with the shape and the memory layout that a draw gets. `like` is a tensor or a shape."""
    fills.require_cpu(device)
    if not isinstance(like, Tensor):
        return torch.empty(like, dtype=dtype)
    if memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        fills.refuse(str(memory_format), "leave memory_format out")
    return like.new_empty(like.shape) if memory_format == torch.contiguous_format else like


@PATTERN.rewrites(
    "rand rand.generator rand_like rand_like.generator randn randn.generator randn_like",
    "randn_like.generator",
    priority=Tier.FIRST,
    takes_complex=True,
)
@_seeded
def standard(source: Source, like: Any, **options: Any) -> Tensor:
    method = "normal_" if operator_name().startswith("randn") else "uniform_"
    return fill(source, _template(like, **options), method, 0, 1, dtype=options.get("dtype"))


@PATTERN.rewrites(
    "randint randint.low randint.generator randint.low_generator", priority=Tier.FIRST, takes_complex=True
)
@_seeded
def randint(source: Source, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
    bounds = (0, *args[:-1])[-2:]
    return fill(source, _template(args[-1], **options), "random_", *bounds, dtype=dtype or torch.int64)


@PATTERN.rewrites(
    "randint_like randint_like.low_dtype randint_like.Tensor randint_like.generator",
    "randint_like.Tensor_generator randint_like.low_generator_dtype",
    priority=Tier.FIRST,
    takes_complex=True,
)
@_seeded
def randint_like(source: Source, x: Tensor, *bounds: Any, **options: Any) -> Tensor:
    numbers = [0, *(bound.long().item() if isinstance(bound, Tensor) else bound for bound in bounds)]
    return fill(source, _template(x, **options), "random_", *numbers[-2:], dtype=options.get("dtype"))


@PATTERN.rewrites(
    "uniform normal_functional exponential cauchy geometric log_normal random random.from random.to",
    priority=Tier.FIRST,
    takes_complex=True,
)
@_seeded
def in_place(source: Source, x: Tensor, *parameters: Any) -> Tensor:
    """These overloads stand for the methods that end in an underscore."""
    name = operator_name()
    if name == "random" and len(parameters) == 1:
        parameters = 0, *parameters
    return fill(source, x, name.removesuffix("_functional") + "_", *parameters, in_place=True)


@PATTERN.rewrites(
    "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float",
    priority=Tier.FIRST,
    takes_complex=True,
)
@_seeded
def normal(source: Source, mean: Any, std: Any, size: Any = None, **options: Any) -> Tensor:
    if size is not None:
        return fill(source, _template(size, **options), "normal_", mean, std)
    like = broadcast(*(x for x in (mean, std) if isinstance(x, Tensor)))[0]
    return (fill(source, like.new_empty(like.shape), "normal_", 0, 1) * std + mean).to(like.dtype)


def _bernoulli(source: Source, like: Tensor, p: Any) -> Tensor:
    if not isinstance(p, Tensor):
        return fill(source, like, "bernoulli_", p)
    dtype = torch.float64 if p.dtype == torch.float64 else torch.float32
    return (fill(source, like, "uniform_", 0, 1, dtype=dtype) < p).to(like.dtype)


@PATTERN.rewrites(
    "bernoulli bernoulli.p bernoulli.Tensor bernoulli_.float bernoulli_.Tensor",
    priority=Tier.FIRST,
    takes_complex=True,
)
@_seeded
def bernoulli(source: Source, x: Tensor, p: Any = None) -> Tensor:
    if operator_name() == "bernoulli_":
        return x.copy_(_bernoulli(source, x, p))
    return _bernoulli(source, x.new_empty(x.shape), x if p is None else p)


@PATTERN.rewrites("dropout", priority=Tier.FIRST, takes_complex=True)
@_seeded
def dropout(source: Source, x: Tensor, p: float, train: bool) -> Any:
    if not train or p == 0:
        return decline("nothing is dropped")
    return x * 0 if p == 1 else x * (_bernoulli(source, x, 1 - p) / (1 - p))


@PATTERN.rewrites("native_dropout", priority=Tier.FIRST, takes_complex=True)
@_seeded
def native_dropout(source: Source, x: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return decline("nothing is dropped")
    kept = _bernoulli(source, x.new_empty(x.shape, dtype=torch.bool), 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


@PATTERN.rewrites("randperm randperm.generator", priority=Tier.FIRST, takes_complex=True)
@_seeded
def randperm(source: Source, count: Integer, *, dtype: Any = None, **options: Any) -> Tensor:
    fills.require_cpu(options.get("device"))
    return fills.permutation(source, count).to(dtype or torch.int64)


@PATTERN.rewrites("multinomial", priority=Tier.FIRST, takes_complex=True)
@_seeded
def multinomial(source: Source, weights: Tensor, count: Integer, replacement: bool) -> Tensor:
    random_sampling.check_weights(weights, count, replacement)
    if not replacement or count == 1:
        return (weights / fill(source, weights, "exponential_", 1)).topk(count).indices
    edges = weights.cumsum(-1)
    points = fill(
        source, weights.new_empty(*weights.shape[:-1], count), "uniform_", 0, 1, dtype=torch.float64
    )
    return torch.searchsorted((edges / edges[..., -1:]).double(), points)


@PATTERN.rewrites("poisson binomial _standard_gamma _sample_dirichlet", priority=Tier.FIRST)
def by_rejection(*args: Any) -> Any:
    """How many numbers these samplers take depends on their parameters, so those must be constants."""
    name = operator_name()
    *parameters, generator = args
    source = Source(generator)
    if not source.is_seeded:
        return decline("the model has not seeded the generator")
    fills.require_cpu(parameters[0].device)
    data, drawn = [known_data(x) for x in parameters], None
    if all(x is not None for x in data):
        drawn = source.draw_now(lambda real: getattr(aten, name)(*data, real))
    if drawn is None:
        cure = "draw it from a generator that the model does not seed, or pass the numbers in as an input"
        fills.refuse(f"{name.strip('_')}() of run-time values, or after a draw of run-time size", cure)
    return drawn
