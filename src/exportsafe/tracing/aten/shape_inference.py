"""The shapes and dtypes of an operator's results, with no assumption about sizes left unchecked."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import sympy
import torch

from exportsafe.compat import dispatch, messages
from exportsafe.compat.dispatch import OpOverload
from exportsafe.errors import ExportError
from exportsafe.tracing.control.paths import fork
from exportsafe.tracing.core.facts import birth_of
from exportsafe.tracing.core.program import (
    CPU,
    Expression,
    Meta,
    argument_leaves,
    contiguous_strides,
    furthest,
    map_arguments,
)
from exportsafe.tracing.core.rejections import rejection
from exportsafe.tracing.core.tensors import meta_of
from exportsafe.tracing.core.trace import SYMBOLIC, Trace, kind_of, unwrap

_MOST_PROBES = 24
_MOST_DEAD_ENDS = 200  # old kernels test a size with `and`, which makes each failure a path of its own
_STATIC_RESULTS: dict[Hashable, Any] = {}
_MOST_REMEMBERED = 4096
_BLIND_TO_FLOATS = {getattr(torch.ops.aten, name).Tensor for name in ("add", "sub", "mul", "div")}


class NoInference(Exception):
    """torch cannot tell the result's shape without data."""


class KernelProbe:
    """Answers the questions that one run of a fake kernel asks, following a script."""

    def __init__(self, trace: Trace, script: list[bool]) -> None:
        self.trace, self.script = trace, script
        self.asked: list[sympy.Basic] = []
        self.expected: list[sympy.Basic] = []
        self.not_one: set[Any] = set()  # sizes that the kernel took to differ from 1, with no proof
        self.doubtful: set[Any] = set()  # sizes that it then took for equal, though one may broadcast

    def answer(self, condition: sympy.Basic, fallback: bool | None) -> bool:
        if fallback is not None:
            self.not_one |= {r.lhs for r in condition.atoms(sympy.Eq, sympy.Ne) if r.rhs == 1}
            return fallback
        if len(self.asked) == len(self.script):
            self.script.append(True)
        answer = self.script[len(self.asked)]
        self.asked.append(condition)
        self.trace.facts.assume(condition, answer)
        return answer

    def expect(self, condition: sympy.Basic) -> None:
        if isinstance(condition, sympy.Eq) and self.not_one & set(condition.args):
            self.doubtful |= set(condition.free_symbols)
        else:
            self.expected.append(condition)
        self.trace.facts.assume(condition)


def _describe(trace: Trace, argument: Any) -> Any:
    if isinstance(argument, SYMBOLIC):
        return trace.wrap(trace.size(argument), kind_of(argument))
    if not isinstance(argument, torch.Tensor):
        return argument
    meta = meta_of(argument)
    if meta.static and all(isinstance(step, int) for step in meta.strides or ()):
        return Meta(meta.dtype, meta.shape, meta.device, meta.strides)
    return Meta(meta.dtype, tuple(map(trace.facts.simplify, meta.shape)), meta.device)


def _key(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, (list, tuple)):
        return tuple(map(_key, argument))
    if isinstance(argument, dict):
        return tuple((name, _key(item)) for name, item in argument.items())
    return type(argument), unwrap(argument)


def _is_static(argument: Any) -> bool:
    return argument.static if isinstance(argument, Meta) else not isinstance(argument, SYMBOLIC)


def broadcast_size(trace: Trace, sizes: Sequence[Any]) -> Any:
    facts = trace.facts
    distinct: list[Any] = []
    for size in map(facts.simplify, sizes):
        if not facts.equal(size, 1) and not any(facts.equal(size, other) for other in distinct):
            distinct.append(size)
    if len(distinct) <= 1:
        return distinct[0] if distinct else 1
    fixed = [size for size in distinct if isinstance(size, int)]
    if len(fixed) > 1:
        raise rejection(
            RuntimeError(f"The size of tensor a ({fixed[0]}) must match the size of tensor b ({fixed[1]})")
        )
    members = frozenset().union(*(trace.symbols.broadcasts.get(size, {size}) for size in distinct))
    for size in (*fixed, *distinct):
        if (
            facts.decide(sympy.Eq(size, 1, evaluate=False)) is False
            or trace.symbols.broadcasts.get(size) == members
        ):
            return size
    for size in distinct:
        if _is_one_only_with(trace, size, distinct):
            return size

    def make() -> sympy.Symbol:
        symbol = trace.new_size()
        trace.symbols.broadcasts[symbol] = members
        facts.constrain(symbol, min(1, *(facts.bounds(size)[0] for size in distinct)), math.inf)
        return symbol

    return trace.once(("broadcast", members), make)


def _is_one_only_with(trace: Trace, size: Any, others: Sequence[Any]) -> bool:
    """Then it is never stretched, as `n` is not beside `min(n, 512)`."""
    if not all(other.free_symbols <= size.free_symbols for other in others if not isinstance(other, int)):
        return False
    mark = trace.journal.mark()
    with trace.journal.watching(mark):
        trace.facts.constrain(size, 1, 1)
        follows = all(trace.facts.equal(other, 1) for other in others)
        trace.journal.rollback(mark)
    return follows


def broadcast_shape(trace: Trace, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    rank = max(map(len, shapes), default=0)
    return tuple(broadcast_size(trace, [s[-k] for s in shapes if len(s) >= k]) for k in range(rank, 0, -1))


def is_defined(trace: Trace, size: Any) -> bool:
    """Whether the graph can compute the size yet."""
    return isinstance(size, int) or size.free_symbols <= trace.symbols.bindings.keys()


def infer_static(trace: Trace, op: OpOverload, call: Any) -> Any:
    """`infer` for arguments and keywords that hold a Meta of fixed sizes in place of each tensor."""
    return _remembered(trace, op, call)


def infer(trace: Trace, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator's result, with a Meta in place of each tensor."""
    call = map_arguments(lambda x: _describe(trace, x), (tuple(args), kwargs))
    if op in _BLIND_TO_FLOATS:  # so that one remembered result serves every constant
        call = tuple(1.0 if type(x) is float else x for x in call[0]), call[1]
    leaves = argument_leaves(call)
    if all(map(_is_static, leaves)) or torch.Tag.pointwise not in op.tags:
        return _remembered(trace, op, call)

    def stand_in(x: Any) -> Any:
        if isinstance(x, Meta):
            return Meta(x.dtype, (1,) * len(x.shape), x.device)
        return kind_of(x)(1) if isinstance(x, SYMBOLIC) else x

    shape = broadcast_shape(trace, [x.shape for x in leaves if isinstance(x, Meta)])
    result = _remembered(trace, op, map_arguments(stand_in, call))
    return map_arguments(lambda x: Meta(x.dtype, shape, x.device) if isinstance(x, Meta) else x, result)


def _remembered(trace: Trace, op: OpOverload, call: Any) -> Any:
    static = all(map(_is_static, argument_leaves(call)))
    key = "infer", op, _key(call), torch.get_default_dtype()
    table = _STATIC_RESULTS if static else trace.memo
    if key in table:
        return table[key]
    counter = trace.recording.counter
    result = _probe_all(trace, op, call)
    if trace.recording.counter == counter and static:
        if len(_STATIC_RESULTS) >= _MOST_REMEMBERED:
            _STATIC_RESULTS.clear()
        _STATIC_RESULTS[key] = result
    elif trace.recording.counter == counter:
        trace.remember(key, result)
    return result


def _run_kernel(trace: Trace, op: OpOverload, call: Any, probe: KernelProbe) -> Any:
    """Always the CPU's kernel: a graph has no devices, so a rule need not mind them."""
    places = [x.device if isinstance(x, Meta) else x for x in argument_leaves(call)]
    device = call[1].get("device") or furthest(x for x in places if isinstance(x, torch.device))

    def to_fake(x: Any) -> Any:
        if not isinstance(x, Meta):
            return CPU if isinstance(x, torch.device) else x
        return trace.hooks.fakes.make(
            [*map(trace.wrap, x.shape)], [*map(trace.wrap, x.stride())], x.dtype, CPU
        )

    def to_meta(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        shape, strides = tuple(map(unwrap, x.shape)), tuple(map(unwrap, x.stride()))
        plain = strides == contiguous_strides(shape) or not all(isinstance(n, int) for n in shape + strides)
        return Meta(x.dtype, shape, device, None if plain else strides)

    trace.symbols.probe = probe
    try:
        with dispatch.real_tensors():
            return map_arguments(to_meta, trace.hooks.fakes.call(op, *map_arguments(to_fake, call)))
    finally:
        trace.symbols.probe = None


def _probe_all(trace: Trace, op: OpOverload, call: Any) -> Any:
    """Runs the fake kernel for every answer to its questions. Sizes that depend on them are left open."""
    horizon, script = trace.recording.counter, list[bool]()
    outcomes: list[tuple[KernelProbe, Any, dict[Any, Any]]] = []
    errors: list[Exception] = []
    while True:
        probe, mark = KernelProbe(trace, list(script)), trace.journal.mark()
        with trace.journal.watching(mark):
            try:
                result = _run_kernel(trace, op, call, probe)
                sizes = [n for x in argument_leaves(result) if isinstance(x, Meta) for n in x.shape]
                outcomes.append((probe, result, {size: trace.facts.bounds(size) for size in sizes}))
            except Exception as error:
                errors.append(error)
            trace.journal.rollback(mark)
        script = probe.script[: len(probe.asked)]
        while script and not script[-1]:
            script.pop()
        if not script:
            break
        if len(outcomes) >= _MOST_PROBES or len(errors) >= _MOST_DEAD_ENDS:
            raise NoInference(f"the shape of {op} depends on too many conditions")
        script[-1] = False
    for fault in errors:
        plain = type(fault) in (RuntimeError, IndexError, ValueError)
        if isinstance(fault, ExportError):
            raise fault
        if not plain or messages.needs_real_tensors(fault):
            raise NoInference(str(fault)) from fault
    if not outcomes:
        raise rejection(errors[0])
    ranks = {
        str(map_arguments(lambda x: len(x.shape) if isinstance(x, Meta) else x, r)) for _, r, _ in outcomes
    }
    if len(ranks) > 1:
        fork(outcomes[0][0].asked[0])
        return _probe_all(trace, op, call)
    return _combine(trace, horizon, outcomes)


def _combine(trace: Trace, horizon: int, outcomes: list[tuple[KernelProbe, Any, dict[Any, Any]]]) -> Any:
    doubtful = set().union(*(probe.doubtful for probe, _, _ in outcomes))

    def settled(expression: Expression) -> bool:
        symbols = getattr(expression, "free_symbols", ())
        return all(birth_of(symbol) <= horizon and symbol not in doubtful for symbol in symbols)

    if len(outcomes) == 1:  # torch would refuse anything else, so these hold wherever the result is used
        for condition in filter(settled, outcomes[0][0].expected):
            trace.facts.assume(condition)
    fresh: dict[Hashable, sympy.Symbol] = {}

    def size(options: tuple[Any, ...], place: Hashable) -> Any:
        if len(set(options)) == 1 and settled(options[0]):
            trace.facts.constrain(options[0], 0, math.inf)
            return options[0]
        key = (options, place if doubtful else None)
        if key not in fresh:
            fresh[key] = trace.new_size()
            ranges = [bounds[option] for option, (_, _, bounds) in zip(options, outcomes, strict=True)]
            if not doubtful:
                trace.facts.constrain(fresh[key], min(r[0] for r in ranges), max(r[1] for r in ranges))
        return fresh[key]

    variants = iter(zip(*(argument_leaves(result) for _, result, _ in outcomes), strict=True))

    def merge(first: Any) -> Any:
        metas = next(variants)
        if not isinstance(first, Meta):
            return first
        options = zip(*(meta.shape for meta in metas), strict=True)
        shape = tuple(size(sizes, axis) for axis, sizes in enumerate(options))
        return Meta(first.dtype, shape, first.device, first.strides if shape == first.shape else None)

    return map_arguments(merge, outcomes[0][1])
