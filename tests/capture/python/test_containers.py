"""Lists, deques, sets and generators whose contents depend on the input, and containers with two names."""

import collections
import itertools
import math

import pytest
import support
import torch

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def appends_to_a_chosen_list(x):
    a, b = [x], [x * 2]
    (a if x.sum() > 0 else b).append(x * 5)
    return sum(a), sum(b)


@program
def changes_a_list_after_it_was_chosen(x):
    a, b = [x], [x * 2]
    chosen = a if x.sum() > 0 else b
    a[0] = x * 7
    return chosen[0]


@program
def writes_to_a_chosen_dict(x):
    a, b = {"value": x}, {"value": x * 2}
    chosen = a if x.sum() > 0 else b
    chosen["value"] = x * 7
    return a["value"], b["value"]


@program
def sorts_rows_into_buckets(x):
    buckets = [[x[0]], [x[0]]]
    for row in x:
        buckets[int(row[0] > 0)].append(row)
    return torch.stack(buckets[0]), torch.stack(buckets[1])


@program
def swaps_two_buffers(x):
    old, new = [x[0], x[0]], [x[0] * 2, x[0]]
    for row in x:
        new[0] = old[0] + row
        old, new = new, old
    return old[0], new[0]


@program
def extends_the_last_span(x):
    spans = [[0, 0]]
    for i in range(len(x)):
        if x[i, 0] > 0:
            spans[-1][1] += 1
        else:
            spans.append([i, 0])
    return torch.tensor(spans)


@program
def fills_a_table(x):
    table = [[0.0] * 3 for _ in range(len(x) + 1)]
    for i in range(len(x)):
        for j in range(3):
            table[i + 1][j] = max(table[i][j], 0.0) + x[i, j].item()
    return torch.tensor(table)


@program
def writes_into_tolist(x):
    rows = x.tolist()
    rows[0][1] = 5.0
    return torch.tensor(rows)


@program
def changes_a_row_that_nothing_else_holds(x):
    totals = []
    for row in x.tolist():
        row.append(1.0)
        totals.append(sum(row))
    return torch.tensor(totals)


@program
def inserts_and_removes(x):
    order = list(range(len(x)))
    order.insert(len(x) // 2, 7)
    order.remove(int(x[:, 0].argmax()))
    order.insert(-1, 9)
    del order[1]
    return torch.tensor([*order, order.pop(0)])


@program
def queues(x):
    queue, window, total = collections.deque([x[0]]), collections.deque(maxlen=4), x[0]
    for row in x:
        queue.append(row)
        window.appendleft(row)
        total = total + window[-1] * len(window)
    while queue:
        total = total / 2 + queue.popleft()
    return total


@program
def distinct_labels(x):
    labels = set(x.argmax(1).tolist())
    return len(labels), 2 in labels, torch.tensor(sorted(labels)), sum(label * 2 for label in labels)


@program
def groups_and_pairs(x):
    labels = x.argmax(1).tolist()
    runs = [(label, len(list(group))) for label, group in itertools.groupby(labels)]
    return torch.tensor(runs), torch.tensor([0, *(b - a for a, b in itertools.pairwise(labels))])


@program
def first_match(x):
    return x[next((i for i, row in enumerate(x) if row[0] > 0), -1)]


@program
def writes_ahead_of_enumerate(x):
    values = x[:, 0].tolist()
    for i, value in enumerate(values):
        if i + 1 < len(values):
            values[i + 1] += value
    return torch.tensor(values)


@program
def sorts_by_tuples(x):
    ranked = [(int(row[0] > 0), row[1].item(), i) for i, row in enumerate(x)]
    ranked.sort(reverse=True)
    return x[[i for _, _, i in ranked]]


@program
def chains_and_combines(x):
    doubled = list(itertools.chain.from_iterable((row, row * 2) for row in x))
    return sum(a * b for a, b in itertools.combinations(doubled, 2))


@program
def integer_functions_of_a_size(x):
    n = len(x)
    return math.lcm(n, 4), math.gcd(n, 6), math.comb(n, 3), math.factorial(n)


def chunks(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


@program
def generator_over_a_size(x):
    return torch.cat([chunk * i for i, chunk in enumerate(chunks(x, 3))])


@program
def generator_until_small(x):
    def halves(y):
        while y.abs().max() > 0.3:
            yield y
            y = y / 2

    total = x
    for half in halves(x):
        total = total + half.sin()
    return total


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_equals_eager(function):
    samples = [torch.randn(n, 3) for n in (5, 9, 1, 2)]
    support.round_trip(function, [(x * sign,) for x in samples for sign in (1, -1)], ({0: "n"},))
