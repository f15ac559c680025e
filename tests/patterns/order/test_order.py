"""Sorting, searching, counting and scans: ties, NaN, empty tensors and run-time sizes."""

import pytest
import support
import torch

NAN, INF = torch.nan, torch.inf
ROWS = ({0: "rows", 1: "n"},)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def tied(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape).to(dtype)


def edges(*shape, dtype=torch.float32):
    choices = torch.tensor([NAN, INF, -INF, torch.finfo(dtype).max, 0, 1, 1, -2], dtype=dtype)
    return choices[torch.randint(len(choices), shape)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sorts_put_nan_last_and_keep_ties_in_order(dtype):
    def model(x):
        return (
            x.sort(stable=True),
            x.sort(stable=True, dim=0, descending=True),
            x.sort().values,
            x.topk(x.shape[1] // 2).values,
            x.topk(x.shape[1] // 3, largest=False).values,
        )

    inputs = [
        edges(3, 40, dtype=dtype),
        tied(4, 50, dtype=dtype),
        tied(0, 3, dtype=dtype),
        tied(2, 0, dtype=dtype),
    ]
    support.round_trip(model, [(x,) for x in inputs], ROWS, atol=0, rtol=0)


def test_other_dtypes_and_scalars():
    def model(big, flags, small, scalar):
        return (
            [x.sort(stable=True, descending=True) for x in (big, flags, small, scalar)],
            [(x.cummax(0), x.cummin(-1), x.cumprod(0), x.mode(0)) for x in (big, flags, small, scalar)],
            [
                (x.median(), x.nanmedian(0, True), x.kthvalue(1).values, x.topk(1).values)
                for x in (big, small, scalar)
            ],
            [x.unique(return_inverse=True, return_counts=True) for x in (big, flags, small, scalar)],
            (scalar.quantile(0.3), scalar.logcumsumexp(0), scalar.unique_consecutive(return_counts=True)),
            (torch.isin(big, big.repeat(2) + 1), torch.bucketize(scalar, small.sort().values)),
        )

    def draw():
        return 2**60 + torch.randint(4, (9,)), tied(9) > 0, tied(9, dtype=torch.int8), torch.randn(())

    support.round_trip(model, [draw(), draw()])


def test_topk_with_a_run_time_k_fails_where_eager_does():
    x = torch.randn(2, 6)
    graph = support.round_trip(lambda x, k: x.topk(k.item()), [(x, torch.tensor(k)) for k in (2, 0, 6)])
    with pytest.raises(Exception, match="out of range"):
        graph(x, torch.tensor(7))


def test_order_statistics():
    def model(x):
        return (
            x.median(1),
            x.median(0, keepdim=True),
            x.nanmedian(1).values,
            (x.median(), x.nanmedian(), x[:0].median()),
            x.kthvalue(x.shape[1] // 2 + 1).values,
            x[:, :16].nan_to_num().mode(1),
            x.nan_to_num().mode(0, keepdim=True).values,
        )

    inputs = [tied(3, 6), edges(5, 9), tied(2, 41), tied(1, 1), torch.full((2, 2), NAN)]
    support.round_trip(model, [(x,) for x in inputs], ROWS, atol=0, rtol=0)


def test_quantiles():
    def model(x, q):
        ways = ("linear", "lower", "higher", "nearest", "midpoint")
        return (
            [f(x, q, 1, interpolation=way) for f in (torch.quantile, torch.nanquantile) for way in ways],
            (x.quantile(0.7), x.nanquantile(q, keepdim=True), x.quantile(0.25, 0, keepdim=True)),
        )

    q = torch.arange(11) / 10
    holes = torch.randn(4, 8).where(torch.rand(4, 8) > 0.2, NAN).index_fill(0, torch.tensor(0), NAN)
    inputs = [torch.randn(3, 11), torch.randn(2, 101), holes, edges(9, 4), torch.randn(1, 1)]
    graph = support.round_trip(model, [(x, q) for x in inputs], (*ROWS, None))
    with pytest.raises(Exception, match="in the range"):
        graph(holes, q + 1)


@pytest.mark.parametrize("lengths", [(13, 13, 13), (13, 1, 0, 64)])
def test_searches_probe_as_torch_does(lengths):
    def model(table, x):
        ordered, order = table.sort(stable=True)
        return (
            torch.searchsorted(ordered, x),
            torch.searchsorted(table, x, side="right", out_int32=True),
            torch.searchsorted(table, x, sorter=order, right=True),
            torch.bucketize(x.nan_to_num(0, 9, -9).long(), ordered[0] + 0.5),
            torch.searchsorted(ordered[0], 1),
            torch.isin(x, table),
            torch.isin(x, 1, invert=True),
        )

    inputs = [((edges if i % 2 else tied)(2, n), edges(2, 20 - 5 * i)) for i, n in enumerate(lengths)]
    fixed = len(set(lengths)) == 1
    graph = support.round_trip(model, inputs, (None if fixed else {1: "n"}, {1: "m"}))
    assert ("Loop" in graph.operators) != fixed


def test_unique():
    everything = {"return_inverse": True, "return_counts": True}

    def model(x):
        numbers = x.nan_to_num()
        return (
            x.unique(return_counts=True),
            numbers.unique(**everything),
            (x > 0).long().unique(**everything),
            x.unique_consecutive(**everything),
            numbers.unique(dim=0, **everything),
            x.unique_consecutive(dim=0, **everything),
        )

    inputs = [tied(3, 2).repeat(3, 1), tied(40, 2), edges(9, 3), tied(1, 1), tied(0, 2)]
    support.round_trip(model, [(x,) for x in inputs], ROWS)
    support.round_trip(lambda x: x.unique(dim=-2, **everything), [(tied(2, 30, 1, dtype=torch.int32),)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dynamic):
    def model(x):
        return x.cummax(1), x.cummin(0), x.cumprod(1), x.cumprod(0, dtype=torch.float64), x.logcumsumexp(1)

    zero_first = torch.full((3, 37), 1e30).index_fill(1, torch.tensor(0), 0)
    inputs = [
        tied(3, 37),
        edges(3, 37).clamp(max=INF),
        torch.randn(3, 37) * 200,
        zero_first,
        zero_first.log(),
    ]
    inputs += [tied(1, 1), tied(2, 0), tied(2, 64)] * dynamic
    support.round_trip(model, [(x,) for x in inputs], ROWS if dynamic else None)


def test_histograms():
    def model(x, weight):
        labels = (x[:, 0] * 3).abs().long()
        return (
            (x.histc(5), x.histc(10, -1, 1), x.log().histc(3, -2, 0)),
            torch.histogram(x, 7),
            torch.histogram(x[:, 0], 10, range=(-1.0, 1.0), weight=weight, density=True),
            torch.histogram(x, torch.tensor([-1.0, 0.0, 0.1, 2.0])),
            torch.histogramdd(x, [2, 3], weight=weight),
            torch.histogramdd(x, [torch.tensor([-1.0, 0.0, 2.0])] * 2, density=True),
            labels.bincount(minlength=x.shape[0]),
            torch.cat([labels, labels.new_ones(1)]).bincount(torch.cat([weight, weight.new_ones(1)]), 3),
        )

    inputs = [torch.randn(30, 2), torch.randint(-10, 11, (60, 2)) / 10, torch.ones(3, 2), torch.ones(0, 2)]
    support.round_trip(model, [(x, torch.rand(len(x))) for x in inputs], ({0: "n"}, {0: "n"}))
