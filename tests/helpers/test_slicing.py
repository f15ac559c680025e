import functools

import numpy as np
import pytest
import support
import torch
from hypothesis import given
from hypothesis import strategies as st

from exportsafe import dynamic_select, dynamic_slice

EXPORTERS = [support.stock_export, support.export]
COLUMNS = {1: torch.export.Dim.DYNAMIC}
bounds = st.integers(-9, 9) | st.sampled_from([-(2**63), -(2**40), 2**31, 2**32 + 1, 2**63 - 1])
lengths = st.integers(0, 7)


def table(length):
    return torch.arange(2.0 * length).reshape(2, length)


def slices(x, start, stop):
    return (
        dynamic_slice(x, 1, start, stop),
        dynamic_slice(x, -1, start[None]),
        dynamic_slice(x, 1, 2, stop),
        dynamic_slice(x, 1, -3, 10**18),
        dynamic_slice(x, 1, x.shape[1] // 2),
        dynamic_slice(x, 0, stop=stop),
    )


def selection(x, index):
    return dynamic_select(x, 1, index)


@functools.cache
def exported(exporter, function, dynamic):
    args = (table(5), torch.tensor(1), torch.tensor(4))[: function.__code__.co_argcount]
    return exporter(function, args, (COLUMNS, None, None)[: len(args)] if dynamic else None)


@given(lengths, st.none() | bounds, st.none() | bounds, st.sampled_from([int, torch.tensor, np.int64]))
def test_eager_slice_is_pythons(length, start, stop, kind):
    x, given_bounds = table(length), [None if n is None else kind(n) for n in (start, stop)]
    assert dynamic_slice(x, -1, *given_bounds).tolist() == [row[start:stop] for row in x.tolist()]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("dynamic", [False, True])
@given(lengths, bounds, bounds)
def test_graph_slice_equals_eager(exporter, dynamic, length, start, stop):
    args = table(length if dynamic else 5), torch.tensor(start), torch.tensor(stop)
    support.assert_matches(exported(exporter, slices, dynamic), slices, [args])


@pytest.mark.parametrize("exporter", EXPORTERS)
@given(lengths, bounds)
def test_select_is_pythons(exporter, length, index):
    graph, args = exported(exporter, selection, True), (table(length), torch.tensor(index))
    if -length <= index < length:
        assert selection(*args).tolist() == graph(*args)[0].tolist() == [r[index] for r in args[0].tolist()]
        return
    with pytest.raises(IndexError, match="out of range"):
        selection(*args)
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        graph(*args)


class Convolved(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Conv1d(2, 3, 3), torch.nn.Conv2d(1, 2, 2, padding=1, stride=2)

    def forward(self, x, index, stop):
        signal = dynamic_slice(dynamic_select(x, 0, index), 1, 1, stop)
        return self.first(signal).relu(), self.second(dynamic_slice(x, 2, index, stop)[:, None])


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_result_feeds_a_convolution(exporter):
    if exporter is support.stock_export and torch.__version__ < "2.10":
        pytest.skip("this torch.export cannot convolve a length that depends on the data")
    model = Convolved().eval()
    picks = ((0, 6), (1, 99), (2, -2), (0, 4))
    inputs = [(torch.randn(3, 2, 9), torch.tensor(i), torch.tensor(n, dtype=torch.int32)) for i, n in picks]
    support.assert_matches(exporter(model, inputs[0]), model, inputs)


def test_result_is_a_view():
    def model(x, start, index):
        x = x.clone()
        dynamic_slice(x, 1, start).mul_(2)
        dynamic_select(x, 0, index).add_(1)
        return x

    inputs = [(table(5), torch.tensor(a), torch.tensor(b)) for a, b in ((2, 0), (-1, -1), (9, 1))]
    assert model(*inputs[0]).tolist() == [[1, 2, 5, 7, 9], [5, 6, 14, 16, 18]]
    for exporter in EXPORTERS:
        support.assert_matches(exporter(model, inputs[0]), model, inputs)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: dynamic_slice(x, 0, torch.tensor(1.0)), TypeError, "start must be an int"),
        (lambda x: dynamic_slice(x, 0, 0, torch.tensor([1, 2])), TypeError, "stop must be an int"),
        (lambda x: dynamic_slice(x, 0, True), TypeError, "start must be an int"),
        (lambda x: dynamic_slice(x, -3), IndexError, "dim is -3"),
        (lambda x: dynamic_slice(x, torch.tensor(0)), TypeError, "dim must be an int"),
        (lambda x: dynamic_select(x, 0, None), TypeError, "index must be an int"),
        (lambda x: dynamic_select([1], 0, 0), TypeError, "x must be a tensor"),
    ],
)
def test_wrong_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(table(3))
