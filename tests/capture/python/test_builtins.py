"""The builtins and methods that tracing replaces take Python's keywords, and keep its order of evaluation."""

import collections
import dataclasses
import functools
import inspect
import itertools
import math
import operator

import pytest
import support
import torch

import exportsafe
from exportsafe.capture.python import builtins, call

X = torch.tensor([1.0, -2.0, 3.0])
ROWS = [(torch.arange(n * 3.0).view(n, 3).sin(),) for n in (4, 2, 7, 3)]
ANY_ROWS = ({0: "rows"},)

# Each gets a lazy source and a callback. Both write to a log, which must read as it does in Python.
CONSUMERS = {
    "accumulate": lambda items, f: list(itertools.islice(itertools.accumulate(items, f), 2)),
    "accumulate initial": lambda items, f: next(itertools.accumulate(items, func=f, initial=5)),
    "all": lambda items, f: all(f(x) < 2 for x in items),
    "any": lambda items, f: any(f(x) > 1 for x in items),
    "chain": lambda items, f: next(itertools.chain(items, items)),
    "chain.from_iterable": lambda items, f: next(itertools.chain.from_iterable([items])),
    "dict": lambda items, f: {f(x): f(x) for x in items},
    "enumerate": lambda items, f: [f(*pair) for pair in enumerate(items, start=1)],
    "filter": lambda items, f: next(filter(f, items)),
    "groupby": lambda items, f: next(itertools.groupby(items, key=f))[0],
    "islice": lambda items, f: [*itertools.islice(items, 2), f(next(items))],
    "map": lambda items, f: next(map(f, items)),
    "max": lambda items, f: max(items, key=f, default=0),
    "min": lambda items, f: min(items, key=f),
    "nested generator": lambda items, f: next(f(x, y) for x in (1, 2) if x for y in items),
    "pairwise": lambda items, f: f(*next(itertools.pairwise(items))),
    "prod": lambda items, f: math.prod((f(x) for x in items), start=2),
    "reduce": lambda items, f: functools.reduce(f, items),
    "set": lambda items, f: {f(x) for x in items},
    "sorted": lambda items, f: sorted(items, key=f, reverse=True),
    "sum": lambda items, f: sum((f(x) for x in items), start=1),
    "zip": lambda items, f: [f(*pair) for pair in zip(range(2), items, strict=False)],
}


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", CONSUMERS)
def test_order_of_evaluation(name, after_a_run):
    def model(x):
        log = []

        def note(*numbers):
            log.append(sum(numbers) + 100)
            return sum(numbers)

        if after_a_run:  # a list of run-time length elsewhere must not make this eager
            x = torch.stack([row + 1 for row in x])
        CONSUMERS[name]((log.append(n) or n for n in (1, 2, 3, 4)), note)
        return x, torch.tensor(log)

    support.round_trip(model, ROWS[:2], ANY_ROWS)


@pytest.mark.parametrize("make", [list, collections.deque])
@pytest.mark.parametrize("how", ["extend", "+=", "unbound"])
def test_a_generator_sees_the_items_that_it_has_added(make, how):
    def model(x):
        levels = make([x])
        more = (levels[-1] * 2 for _ in range(3))
        if how == "extend":
            levels.extend(more)
        elif how == "+=":
            levels += more
        else:
            make.extend(levels, more)
        return torch.stack(list(levels))

    support.round_trip(model, [(X,), (-X,)])


def test_extending_by_a_run_time_count_from_the_last_item():
    def model(x):
        levels = [x[0]]
        levels.extend(levels[-1] + row for row in x)
        return torch.stack(levels)

    support.round_trip(model, ROWS, ANY_ROWS)


LAZY_OVER_ROWS = {
    "islice of a generator": lambda x: torch.stack(list(itertools.islice((row * 2 for row in x), 3))),
    "islice of a tensor": lambda x: torch.stack(list(itertools.islice(x, 1, None, 2))),
    "zip of a filter": lambda x: sum(
        a * b for a, b in zip((v for v in x[0] if v > 0), (1, 2, 3), strict=False)
    ),
    "accumulate": lambda x: torch.tensor(
        list(itertools.accumulate(x[:, 0].gt(0).long().tolist(), initial=1))
    ),
}


@pytest.mark.parametrize("name", LAZY_OVER_ROWS)
def test_lazy_consumers_of_a_run_time_count(name):
    support.round_trip(LAZY_OVER_ROWS[name], ROWS, ANY_ROWS)


KEYWORDS = {
    "int": lambda: int("11", base=2) + int("11", 3),
    "pow": lambda: pow(base=2, exp=2) + pow(2, 5, mod=7),
    "round": lambda: round(number=2.5) + round(2.55, ndigits=1),
    "gcd": lambda: math.gcd(torch.tensor(4), 6) + math.isqrt(torch.tensor(17)),
    "combinations": lambda: len(list(itertools.combinations(iterable=range(3), r=2))),
    "enumerate": lambda: next(enumerate(iterable="ab", start=3))[0],
    "str": lambda: len(str(object=b"ab", encoding="ascii")),
    "percent": lambda: {"k2": 2.0}["k%d" % torch.tensor(2)],  # noqa: UP031
    "endless": lambda: sum(itertools.islice(itertools.accumulate(itertools.repeat(2), operator.mul), 3)),
}


@pytest.mark.parametrize("name", KEYWORDS)
def test_plain_values_keep_their_meaning(name):
    support.round_trip(lambda x: x * KEYWORDS[name](), [(X,)])


def test_no_stand_in_gives_a_keyword_of_its_original_another_place():
    for original, stand_in in builtins.overrides(call).items():
        try:
            theirs, ours = (list(inspect.signature(f).parameters.values()) for f in (original, stand_in))
        except ValueError:
            continue
        places = {p.name: i for i, p in enumerate(theirs) if p.kind is p.POSITIONAL_OR_KEYWORD}
        for place, parameter in enumerate(ours):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert places.get(parameter.name, place) == place, original


POWERS = {
    "never positive": lambda x: x * 2 ** -x.shape[0],
    "either sign": lambda x: x * 2 ** (3 - x.shape[0]),
    "from data": lambda x: x * pow(2, int(x.sum() * 3)),
    "tensor of it": lambda x: torch.full((2,), 2 ** -len(x)),
    "as a size": lambda x: torch.cat([x, x.new_zeros(2 ** math.ceil(math.log2(len(x))) - len(x), 3)]),
    "bit length": lambda x: x.new_ones(2 ** (len(x) - 1).bit_length()),
}


@pytest.mark.parametrize("name", POWERS)
def test_integer_powers(name):
    graph = support.round_trip(POWERS[name], ROWS, ANY_ROWS)
    assert not graph.program.warnings
    assert ("If" in graph.operators) == (name in ("either sign", "from data"))


class Key:
    def __init__(self, shape):
        self.shape = tuple(shape)

    def __hash__(self):
        return hash(self.shape)

    def __eq__(self, other):
        return self.shape == other.shape


@dataclasses.dataclass(frozen=True)
class Record:
    rows: int
    name: str = "plan"


@functools.cache
def rank_of(key):
    return len(key.shape)


SHAPE_KEYS = {
    "cached function": lambda x: x * rank_of(Key(x.shape)),
    "object": lambda x: x * {Key((2, 3)): 5, Key((7, 3)): 6}.get(Key(x.shape), 1),
    "dataclass": lambda x: x * {Record(2): 5, Record(7, "other"): 6}.get(Record(len(x)), 1),
    "display": lambda x: {x.shape: x * 2, (2, 3): x * 3, **{"other": 1}}[x.shape],
    "comprehension": lambda x: {y.shape: y for y in (x, x[:2] * 2)}[x.shape],
    "keys read back": lambda x: [y.view(-1, *shape) for shape, y in {x.shape: x * 2}.items()],
    "set": lambda x: x * len({x.shape, x[:3].shape}),
    "set of a generator": lambda x: x * len({y.shape[0] for y in (x, x + 1)}),
}


@pytest.mark.parametrize("name", SHAPE_KEYS)
def test_shapes_as_keys(name):
    support.round_trip(SHAPE_KEYS[name], ROWS, ANY_ROWS)


def test_the_hash_of_a_run_time_size_is_refused():
    with pytest.raises(exportsafe.ExportError, match="use the number or shape itself as the key"):
        support.export(lambda x: x * hash(x.shape), ROWS[0], ANY_ROWS)


class Label(tuple):
    """A tuple with meanings of its own."""

    def __len__(self):
        raise NotImplementedError

    def __contains__(self, item):
        return True

    def __mul__(self, other):
        return 3

    def __rmul__(self, other):
        return 5


class Labelled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.label, self.other = Label((2, 1)), Label((2, 1))

    def forward(self, x):
        first, second = self.label
        factor = self.label[0] + (self.label * 2) + (2 * self.label) + (x in self.label) + first - second
        return x * factor if self.label == self.other else x


def test_a_tuple_subclass_keeps_its_methods():
    support.round_trip(Labelled(), [(X,)], verify=True)


def test_slices_in_a_list_of_run_time_length():
    def model(x):
        windows = [(slice(start, start + 2), slice(None)) for start in range(len(x) - 1)]
        return torch.stack([x[window].sum(0) for window in windows])

    support.round_trip(model, ROWS, ANY_ROWS)


def test_a_loop_over_the_rest_of_an_iterator():
    def model(x):
        rows = iter(x)
        total = next(rows)
        for row in rows:
            total = total / 2 + row
        return total

    support.round_trip(model, ROWS, ANY_ROWS)


def test_an_iterator_over_rows_is_advanced_in_branches_and_loops():
    def model(x):
        spare, total = {1: iter(x * 2), 2: None}, x[0]
        for row in x:
            total = total + next(spare[1]) if row[0] > 0 else total - row
        return total + next(spare[1], x[0])

    support.round_trip(model, ROWS, ANY_ROWS)
    support.round_trip(model, [ROWS[0], (-ROWS[0][0],)])
    support.round_trip(lambda x: torch.stack([*iter(x)][::-1]), ROWS[:1])
