"""Large scatters with a reduction group their rows by target, and still equal eager."""

import math

import pytest
import support
import torch

ROWS, WIDTH = {0: "rows"}, 128
COUNT, SLOTS = 3000, 200
REDUCTIONS = ["sum", "mean", "amax", "amin"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def numbers(*shape, dtype=torch.float32):
    """Whole, so that a sum is the same in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


def reducing(*reductions):
    def model(x, index, src):
        spread = index[:, None].expand_as(src)
        return [
            x.scatter_reduce(0, spread, src, r, include_self=s) for r in reductions for s in (True, False)
        ]

    return model


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_any_spread_of_the_index(reduce):
    indices = [
        torch.randint(SLOTS, (COUNT,)),
        (torch.rand(COUNT) ** 8 * SLOTS).long(),
        torch.full((COUNT,), SLOTS - 1),
        torch.arange(COUNT) % 144,  # a Fibonacci number makes the most positions share a cell
        torch.randint(SLOTS, (COUNT,)).sort().values,
        torch.randint(SLOTS, (5,)),
        torch.randint(SLOTS, (0,)),
    ]
    inputs = [(numbers(SLOTS, WIDTH), index, numbers(len(index), WIDTH)) for index in indices]
    inputs.append((numbers(COUNT, WIDTH), torch.randperm(COUNT), numbers(COUNT, WIDTH)))
    inputs += [
        (numbers(slots, 0), indices[0][:count], numbers(count, 0)) for slots, count in [(SLOTS, 9), (0, 0)]
    ]
    shapes = ({0: "slots", 1: "width"}, ROWS, {0: "rows", 1: "width"})
    assert "Loop" in support.round_trip(reducing(reduce), inputs, shapes, atol=0, rtol=1e-6).operators


def test_nan_and_infinities_reach_only_their_targets():
    index, inputs = torch.randint(SLOTS - 2, (COUNT,)), []
    for specials in ([math.inf], [-math.inf], [math.nan], [math.inf, -math.inf, math.nan]):
        x, src = numbers(SLOTS, WIDTH), numbers(COUNT, WIDTH)
        for number, special in enumerate(specials):
            x[torch.rand(x.shape) < 0.01] = src[torch.rand(src.shape) < 0.01] = special
            x[number] = src[index == number] = src[index == 9 + number] = special
        inputs.append((x, index, src))
    graph = support.round_trip(reducing(*REDUCTIONS), inputs, atol=0, rtol=1e-6)
    assert "Loop" in graph.operators


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float16, torch.int64, torch.int32, torch.int16, torch.uint8, torch.bool]
)
def test_dtypes(dtype):
    def values(rows):
        if dtype.is_floating_point or dtype == torch.bool:
            return numbers(rows, WIDTH, dtype=dtype)
        return torch.randint(-(2**62), 2**62, (rows, WIDTH)).to(dtype)  # sums wrap around

    inputs = [(values(SLOTS), torch.randint(SLOTS, (COUNT,)), values(COUNT))]
    if dtype == torch.int64:  # alike in their upper halves
        inputs.append((inputs[0][0] % 2**32, inputs[0][1], inputs[0][2] % 2**32))
    graph = support.round_trip(reducing("sum", "amax", "amin"), inputs, atol=0, rtol=0)
    assert "Loop" in graph.operators


def test_inner_axis_of_a_batch():
    def model(x, index, src):
        own, shared = (i[..., None, None].expand_as(src) for i in (index, index[:1]))
        return (
            x.scatter_add(1, own, src),
            x.scatter_reduce(1, shared, src, "amax"),
            x.index_add(1, index[0], src),
        )

    inputs = [(numbers(3, 50, 8, 16), torch.randint(50, (3, n)), numbers(3, n, 8, 16)) for n in (1000, 2, 0)]
    graph = support.round_trip(model, inputs, (None, {1: "n"}, {1: "n"}), atol=0, rtol=0)
    assert "Loop" in graph.operators


@pytest.mark.parametrize("batch", [(), (2,)])
def test_last_axis(batch):
    def model(x, index, src):
        spread = index.expand_as(src)
        return (
            x.scatter_add(-1, spread, src).view(-1),
            x.scatter_reduce(-1, spread, src, "mean", include_self=False),
            x.scatter_reduce(-1, spread, src, "amin"),
        )

    inputs = [
        (numbers(*batch, 256, 40), torch.randint(40, (*batch, 1, n)), numbers(*batch, 256, n))
        for n in (2000, 3, 0)
    ]
    inputs[0][2].view(-1)[:3] = torch.tensor([math.nan, math.inf, -math.inf])
    free = {len(batch) + 1: "n"}
    assert "Loop" in support.round_trip(model, inputs, (None, free, free), atol=0, rtol=1e-6).operators


def test_a_product_keeps_its_order():
    src, index = torch.full((COUNT, WIDTH), 1e30), torch.arange(COUNT) % SLOTS
    src[:SLOTS] = 0
    graph = support.round_trip(reducing("prod"), [(numbers(SLOTS, WIDTH), index, src)], atol=0, rtol=0)
    assert "Loop" not in graph.operators


def test_an_index_out_of_range_fails():
    x, index, src = numbers(SLOTS, WIDTH), torch.randint(SLOTS, (COUNT,)), numbers(COUNT, WIDTH)
    graph = support.export(reducing("sum"), (x, index, src))
    with pytest.raises(Exception, match="out of data bounds"):
        graph(x, index.index_fill(0, torch.tensor(5), SLOTS), src)


@pytest.mark.parametrize("opset", [16, 23])
def test_opsets(opset):
    inputs = [(numbers(SLOTS, WIDTH), torch.randint(SLOTS, (COUNT,)), numbers(COUNT, WIDTH))]
    support.round_trip(reducing("sum"), inputs, atol=0, rtol=0, opset_version=opset)


@pytest.mark.parametrize("target", ["portable", "web", "openvino", "tensorrt", "cuda"])
def test_other_targets_do_not_group(target):
    def model(x, index, src):
        return x.scatter_add(0, index[:, None].expand_as(src), src), x.T.scatter_add(
            1, index.expand_as(src.T), src.T
        )

    inputs = [(numbers(SLOTS, 256), torch.randint(SLOTS, (COUNT,)), numbers(COUNT, 256))]
    assert not {"TopK", "NonZero"} & set(support.export(model, inputs[0], target=target).operators)
