"""Views, writes through them, and the choice between a view and a copy, against eager torch."""

import functools

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tracing.core.recorded import declare, fresh_trace, program_of

from exportsafe.patterns.catalogue import rules
from exportsafe.tracing.core.settings import Settings
from exportsafe.tracing.core.tensors import cell_of, meta_of, value_of

# Each takes a tensor of any rank above 0, an axis of it, and two small numbers of either sign.
VIEWS = {
    "transpose": lambda x, axis, a, b: x.transpose(axis, a % x.ndim),
    "movedim": lambda x, axis, a, b: x.movedim(axis, a % x.ndim),
    "unsqueeze": lambda x, axis, a, b: x.unsqueeze(axis),
    "squeeze": lambda x, axis, a, b: x.squeeze(axis),
    "select": lambda x, axis, a, b: x.select(axis, a % 4 - 2),
    "head": lambda x, axis, a, b: torch.ops.aten.slice(x, axis, None, a or None),
    "slice": lambda x, axis, a, b: torch.ops.aten.slice(x, axis, a, b or None),
    "stride": lambda x, axis, a, b: torch.ops.aten.slice(x, axis, a % 2, None, 2 + b % 2),
    "split": lambda x, axis, a, b: x.split_with_sizes([1, x.shape[axis] - 1], axis)[a % 2],
    "diagonal": lambda x, axis, a, b: x.diagonal(a % 3 - 1, axis, axis + 1),
}
VIEWS_OR_COPIES = {
    "contiguous": lambda x, axis, a, b: x.contiguous(),
    "reshape": lambda x, axis, a, b: x.reshape(-1),
    "flatten": lambda x, axis, a, b: x.flatten(axis, min(axis + 1, x.ndim - 1)),
    "regroup": lambda x, axis, a, b: x.reshape(x.shape[axis], -1),
    "clone": lambda x, axis, a, b: x.clone(),
}
BROADCAST = {"expand": lambda x, axis, a, b: x.unsqueeze(axis).expand(*x.shape[:axis], 2, *x.shape[axis:])}
STEPS = VIEWS | VIEWS_OR_COPIES | BROADCAST
WRITES = [lambda x: x.mul_(-2), lambda x: x.fill_(0.5), lambda x: x.copy_(x + 100)]
SHAPES = st.lists(st.sampled_from([3, 4, 2, 1, 5]), min_size=1, max_size=3)


def chains(names, longest):
    small = st.integers(-4, 4)
    step = st.tuples(st.sampled_from(list(names)), st.integers(0, 3), small, small)
    return st.lists(step, min_size=1, max_size=longest)


def take(x, chain):
    for name, axis, a, b in chain:
        x = STEPS[name](x, axis % x.ndim, a, b) if x.ndim else x
    return x


def numbered(shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel()).view(shape).clone()


def accepted(chain, *shapes):
    """The chain without the steps that eager refuses at one of these shapes."""
    kept = []
    for step in chain:
        try:
            results = [take(numbered(shape), [*kept, step]) for shape in shapes]
        except (RuntimeError, IndexError):
            continue
        if len({result.ndim for result in results}) == 1:
            kept.append(step)
    return kept


@functools.cache
def with_rules():
    return Settings(18, rules=rules())


def assert_as_eager(function, declared, *shapes):
    def with_sizes(x):
        results = function(x)
        sizes = results[-1].shape  # as the tracer reckons them, which the graph's tensors do not show
        return [*results, torch.scalar_tensor(sum(size * 10**axis for axis, size in enumerate(sizes)))]

    run = program_of(with_sizes, declared, settings=with_rules())
    for shape in shapes:
        torch.testing.assert_close(run(numbered(shape)), with_sizes(numbered(shape)), rtol=0, atol=0)


def writing(paths):
    """Takes all the views first, so that each must see the writes through the others."""

    def function(x):
        views = [take(x, chain) for chain, _ in paths]
        for view, (_, write) in zip(views, paths, strict=True):
            WRITES[write](view)
        return [x, *views]

    return function


def write_paths(names):
    return st.lists(st.tuples(chains(names, 3), st.integers(0, len(WRITES) - 1)), min_size=1, max_size=2)


@settings(max_examples=50)
@given(SHAPES, write_paths(VIEWS | VIEWS_OR_COPIES))
@example([2, 3, 4], [([("movedim", 0, 2, 0)], 0)])  # a permutation that is not its own inverse
@example([3, 4], [([("stride", 1, 0, 0), ("reshape", 0, 0, 0)], 0)])  # not contiguous, and still a view
def test_writes_reach_what_they_reach_in_eager(shape, paths):
    assert_as_eager(writing([(accepted(chain, shape), write) for chain, write in paths]), shape, shape)


@settings(max_examples=25)
@given(SHAPES, write_paths(VIEWS))
def test_writes_through_views_of_a_run_time_size(shape, paths):
    shapes = [[size, *shape[1:]] for size in (shape[0], shape[0] + 1, 7)]
    function = writing([(accepted(chain, *shapes), write) for chain, write in paths])
    assert_as_eager(function, [None, *shape[1:]], *shapes)


@settings(max_examples=150)
@given(SHAPES, chains(STEPS, 5))
def test_a_chain_shares_memory_and_lies_in_it_as_in_eager(shape, chain):
    chain, base = accepted(chain, shape), numbered(shape)
    expected = take(base, chain)
    is_view = expected is base or expected._base is base
    with fresh_trace(with_rules()) as trace:
        x = declare(trace, *shape)
        result = take(x, chain)
        meta, shares, is_contiguous = meta_of(result), cell_of(result) is cell_of(x), result.is_contiguous()
    assert meta.shape == expected.shape
    if expected.numel():  # an empty tensor has no element for a write to reach
        assert (shares, is_contiguous) == (is_view, expected.is_contiguous())
        positions = torch.arange(expected.untyped_storage().nbytes() // expected.element_size())
        assert torch.equal(
            positions.as_strided(meta.shape, meta.stride(), meta.offset),
            positions.as_strided(expected.shape, expected.stride(), expected.storage_offset()),
        )


STRETCHES = st.tuples(st.integers(0, 5), st.integers(1, 3)).map(lambda s: slice(s[0], s[0] + s[1]))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), STRETCHES, STRETCHES), min_size=2, max_size=5))
def test_a_read_sees_every_stretch_that_was_written_before(steps):
    def function(x):
        reads = []
        for number, (by_column, written, read) in enumerate(steps):
            rows = (slice(None),) * by_column
            x[(*rows, written)] = x[(*rows, written)] * 2 + number
            reads += [x[(*rows, read)].clone(), x[(*rows, read.start)].clone()]
        return [*reads, x]

    assert_as_eager(function, [6, 6], [6, 6])


def test_a_written_stretch_is_read_without_the_whole():
    with fresh_trace(with_rules()) as trace:
        x, part = declare(trace, 6), declare(trace, 2)
        x[2:4] = part
        x[4:6] = 0
        assert value_of(x[2:4]).id == value_of(part).id


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.select(0, 2),
        lambda x: x.select(1, -4),
        lambda x: x.transpose(0, 2),
        lambda x: x.permute(0, 0),
        lambda x: x.view(4, -1),
        lambda x: x.view(-1, -1),
        lambda x: x.view(7),
        lambda x: x.expand(3),
        lambda x: x.expand(4, 3),
        lambda x: x.split_with_sizes([1, 2]),
    ],
)
def test_what_eager_refuses_is_refused_with_its_kind_of_error(view):
    with pytest.raises((RuntimeError, IndexError)) as eager:
        view(torch.ones(2, 3))
    with fresh_trace() as trace, pytest.raises(eager.type):
        view(declare(trace, 2, 3))
