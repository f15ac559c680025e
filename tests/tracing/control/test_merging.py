"""Which values of two paths have a common form, and what the recorded If makes of them."""

import collections
import dataclasses
import math
import types

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing.core.recorded import declare, fresh_trace, program_of

from exportsafe.tracing.control.paths import fork, join
from exportsafe.tracing.control.segments import length_of
from exportsafe.tracing.control.slots import Mismatch
from exportsafe.tracing.core.journal import UNBOUND, UNUSED, Entry, Spent, Variable
from exportsafe.tracing.core.program import CHECK, IF
from exportsafe.tracing.core.tensors import meta_of, value_of
from exportsafe.tracing.core.trace import running

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    value: object


def branch(x, yes, no, places=()):
    """`yes() if len(x) > 2 else no()`, as one statement with nothing around it to take over."""
    return join(lambda: yes() if fork(x.shape[0] > 2) else no(), places=places, final=True)


def if_outputs(trace):
    (node,) = [node for node in trace.recording.root.nodes if node.op == IF]
    assert all(len(block.outputs) == len(node.outputs) for block in node.blocks)
    return [value.meta.dtype for value in node.outputs]


def bounds(trace, number):
    return trace.facts.bounds(trace.size(number))


@pytest.mark.parametrize("value", [None, 3, 2.5, True, "text", torch.int8, (1, "a"), {"a": [None]}])
def test_equal_values_stay_plain(value):
    with fresh_trace() as trace:
        merged = branch(declare(trace, None), lambda: value, lambda: eval(repr(value)))
        assert (type(merged), merged) == (type(value), value)
        assert if_outputs(trace) == []


@pytest.mark.parametrize(
    "yes, no, kind, dtype",
    [
        (2, 5, torch.SymInt, torch.int64),
        (0.5, 1.5, torch.SymFloat, torch.float64),
        (2, 0.5, torch.SymFloat, torch.float64),
        (True, 5, torch.SymInt, torch.int64),
    ],
)
def test_differing_numbers_become_one_run_time_number(yes, no, kind, dtype):
    with fresh_trace() as trace:
        assert type(branch(declare(trace, None), lambda: yes, lambda: no)) is kind
        assert if_outputs(trace) == [dtype]


def test_default_dicts_from_one_line_merge():
    def counts(start):
        return collections.defaultdict(lambda: 7, a=start)

    with fresh_trace() as trace:
        merged = branch(declare(trace, None), lambda: counts(1), lambda: counts(2))
        assert (bounds(trace, merged["a"]), merged["missing"]) == ((1, 2), 7)


def test_zeros_keep_their_signs():
    def function(x):
        numbers = branch(x, lambda: (0.0, 0.0, -0.0), lambda: (-0.0, 1.0, 1.0))
        return [torch.scalar_tensor(number) for number in numbers]

    run = program_of(function, [None])
    assert [x.signbit().item() for x in run(torch.ones(3))] == [False, False, True]
    assert [x.signbit().item() for x in run(torch.ones(2))] == [True, False, False]


def test_a_merged_integer_has_the_range_of_both_paths():
    with fresh_trace() as trace:
        x = declare(trace, None)
        assert bounds(trace, branch(x, lambda: -4, lambda: x.shape[0] + 5)) == (-4, 7)
        assert bounds(trace, x.shape[0]) == (0, math.inf)


def test_a_merged_truth_value_still_speaks_of_the_size():
    with fresh_trace() as trace:
        x = declare(trace, None)
        is_short = branch(x, lambda: False, lambda: True)
        assert if_outputs(trace) == []
        trace.facts.assume(trace.size(is_short))
        assert bounds(trace, x.shape[0]) == (0, 2)


def test_only_the_sizes_that_differ_become_new_symbols():
    with fresh_trace() as trace:
        x = declare(trace, None)
        a, b, c = branch(
            x,
            lambda: [x.new_ones(x.shape[0], 4, 2), x.new_ones(2), x.new_ones(2)],
            lambda: [x.new_ones(x.shape[0], 4, 3), x.new_ones(3), x.new_ones(0)],
        )
        assert meta_of(a).shape == (*meta_of(x).shape, 4, *meta_of(b).shape)
        assert (bounds(trace, b.shape[0]), bounds(trace, c.shape[0])) == ((1, math.inf), (0, math.inf))


@pytest.mark.parametrize("other", [torch.nonzero, lambda x: UNUSED])
def test_a_size_that_is_born_on_a_path_does_not_leave_it(other):
    with fresh_trace() as trace:
        x = declare(trace, None)
        merged = branch(x, x.nonzero, lambda: other(x))
        source, axis = trace.symbols.bindings[meta_of(merged).shape[0]]
        assert (source.id, axis) == (value_of(merged).id, 0)


def test_an_older_tensor_passes_by_and_one_object_stays_one():
    with fresh_trace() as trace:
        x = declare(trace, None)
        old, a, b = branch(x, lambda: (x, y := x.sin(), y), lambda: (x, y := x.cos(), y))
        assert old is x and a is b
        assert if_outputs(trace) == [torch.float32]


def test_lists_of_differing_length_keep_their_common_start():
    with fresh_trace() as trace:
        x = declare(trace, None)
        merged = branch(x, lambda: [x, x.sin(), x.cos()], lambda: [x])
        assert merged[0] is x
        assert bounds(trace, length_of(merged)) == (1, 3)


@pytest.mark.parametrize(
    "yes, no, message",
    [
        (lambda x: x, lambda x: None, "a float32 tensor of rank 1 on one path and None on another"),
        (lambda x: x, lambda x: x.long(), "a float32 tensor of rank 1 .* int64 tensor of rank 1"),
        (lambda x: x, lambda x: x[None], "rank 1 .* rank 2"),
        (lambda x: x, lambda x: 1.0, "rank 1 .* Python float"),
        (lambda x: x.sum().long(), lambda x: 0.5, "int64 tensor .* Python float"),
        (lambda x: "a", lambda x: "b", "'a' on one path and 'b' on another"),
        (lambda x: 1, lambda x: None, "Python int .* None"),
        (lambda x: [x], lambda x: (x,), "a list with 1 items .* a tuple with 1 items"),
        (lambda x: {"a": x}, lambda x: {"b": x}, r"keys \['a'\] .* keys \['b'\]"),
        (lambda x: {"a": x, "b": x}, lambda x: {"b": x, "a": x}, r"\['a', 'b'\] .* \['b', 'a'\]"),
        (lambda x: Record([x]), lambda x: Record([None]), "tensor .* None"),
        (lambda x: [x, "a"], lambda x: [], "items that differ in structure"),
        (lambda x: collections.defaultdict(int), lambda x: collections.defaultdict(list), "defaultdict"),
        (lambda x: torch.sin, lambda x: torch.cos, "on one path and a different one on another"),
    ],
)
def test_values_with_no_common_form(yes, no, message):
    with fresh_trace() as trace, pytest.raises(Mismatch, match=message):
        x = declare(trace, None)
        branch(x, lambda: yes(x), lambda: no(x))


def test_a_variable_with_no_common_form_is_unset():
    with fresh_trace() as trace:
        x, name = declare(trace, None), Variable(types.CellType("before"), "name", 0)
        branch(x, lambda: name.set(x), lambda: name.set(None), [name])
        assert name.get() is UNBOUND and list(trace.control.dropped) == ["name"]


@pytest.mark.parametrize(
    "place, message", [(Entry({"mode": None}, "mode"), "'mode' is a Python int"), (Spent(0, 0), "iterator")]
)
def test_any_other_place_must_have_a_common_form(place, message):
    with fresh_trace() as trace, pytest.raises(Mismatch, match=message):
        branch(declare(trace, None), lambda: place.set(1), lambda: None, [place])


def test_the_next_join_outwards_takes_over():
    def function(x):
        chosen = join(lambda: x.sum() if fork(x.shape[0] > 2) else None)
        return [x if chosen is None else x + chosen]

    run = program_of(function, [None])
    assert [run(torch.ones(n))[0].tolist() for n in (2, 3)] == [[1, 1], [4, 4, 4]]


def test_a_path_that_is_rejected_becomes_a_check_and_a_fact():
    with fresh_trace() as trace:
        x = declare(trace, None)
        assert branch(x, lambda: "long", lambda: x.select(0, 5)) == "long"
        assert [node.op for node in trace.recording.root.nodes if node.op in (IF, CHECK)] == [CHECK]
        assert bounds(trace, x.shape[0]) == (3, math.inf)


# A form is a tree whose leaves name one maker for each of three paths.
MAKERS = [
    [lambda x: x, lambda x: x + 1, lambda x: x[1:], lambda x: x[:2], lambda x: x.new_ones(2)],
    [lambda x: 0, lambda x: -3, lambda x: x.shape[0], lambda x: 2 - x.shape[0]],
    [lambda x: True, lambda x: False, lambda x: x.shape[0] > 3, lambda x: x.shape[0] == 1],
    [lambda x: 0.5, lambda x: -2.0, lambda x: x.sum(), lambda x: 1],
]
CONTAINERS = {
    "list": (lambda a, b: [a, b], list),
    "pair": (Pair, lambda pair: [pair.first, pair.second]),
    "dict": (lambda a, b: {"a": a, "b": b}, lambda table: [table["a"], table["b"]]),
    "record": (lambda a, b: Record((a, b)), lambda record: record.value),
}
LEAVES = st.one_of(
    st.tuples(st.just(kind), *[st.integers(0, len(makers) - 1)] * 3) for kind, makers in enumerate(MAKERS)
)
FORMS = st.recursive(
    LEAVES, lambda part: st.tuples(st.sampled_from(list(CONTAINERS)), part, part), max_leaves=5
)


def build(form, path, x):
    kind, *parts = form
    if kind in CONTAINERS:
        return CONTAINERS[kind][0](*(build(part, path, x) for part in parts))
    return MAKERS[kind][parts[path]](x)


def flatten(form, value):
    kind, *parts = form
    if kind in CONTAINERS:
        pairs = zip(parts, CONTAINERS[kind][1](value), strict=True)
        return [leaf for part, item in pairs for leaf in flatten(part, item)]
    if not isinstance(value, torch.Tensor):
        return [torch.scalar_tensor(value)]
    return [value, *map(torch.scalar_tensor, value.shape)]


@settings(max_examples=40)
@given(FORMS, st.booleans())
def test_the_merged_value_is_that_of_the_path_taken(form, writes):
    def function(x):
        total = x.new_zeros(1)

        def choose():
            path = 0 if x.shape[0] > 2 else 1 if x.shape[0] == 1 else 2
            if writes and path:
                total.add_(path)
            return build(form, path, x)

        return [*flatten(form, join(choose, final=True) if running() else choose()), total]

    run = program_of(function, [None])
    for size in range(5):
        x = torch.arange(2.0, 2 + size)
        assert [y.tolist() for y in run(x)] == [y.tolist() for y in function(x)], size
