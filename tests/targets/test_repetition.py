"""Repeating single elements or short rows takes faster kernels than Expand, and copies every bit."""

import math

import numpy as np
import pytest
import support
import torch

FREE = ({0: "rows", 1: "length"},)
DTYPES = [torch.float32, torch.float64, torch.float16, torch.int64, torch.int16, torch.uint8, torch.bool]


def sample(*shape, dtype=torch.float32):
    x = torch.randint(-(2**62), 2**62, shape)
    if not dtype.is_floating_point:
        return x > 0 if dtype == torch.bool else x.to(dtype)
    x = torch.randn(shape).to(dtype)
    x.view(-1)[:5] = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 1e-42])[: x.numel()]
    return x


def exact_round_trip(model, inputs, dynamic_shapes=None, **options):
    graph = support.round_trip(model, inputs, dynamic_shapes, atol=0, rtol=0, **options)
    for have, want in zip(graph(*inputs[0]), support.leaves(model(*inputs[0])), strict=True):
        np.testing.assert_array_equal(np.signbit(have), np.signbit(support.array(want)))
    return graph


@pytest.mark.parametrize(
    ("shape", "count", "dim", "operator"),
    [
        ((40, 70), 3, 1, "Resize"),
        ((2, 3, 8, 50), 7, -1, "Resize"),
        ((40, 70, 1), 2, 1, "Resize"),
        ((40, 70), 3, None, "Transpose"),
        ((5000,), 2, 0, "Transpose"),
        ((40, 70), 33, 1, "Pad"),
        ((900, 3), 2, 0, "Tile"),
        ((4, 90, 2, 3), 5, 1, "Tile"),
    ],
)
def test_fixed_sizes(shape, count, dim, operator):
    graph = exact_round_trip(lambda x: x.repeat_interleave(count, dim), [(sample(*shape),)])
    assert operator in graph.operators


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_size_and_dtype(dtype):
    def model(x):
        return x.repeat_interleave(2, 1), x.repeat_interleave(3, 2), x.repeat_interleave(20, 2)

    inputs = [(sample(*sizes, 3, dtype=dtype),) for sizes in [(9, 50), (1, 1), (0, 4), (4, 0)]]
    assert {"Tile", "Transpose"} <= set(exact_round_trip(model, inputs, FREE).operators)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_count_at_run_time(dtype):
    def model(x, count):
        return x.repeat_interleave(count.item(), 1), x.repeat_interleave(count.item(), 2)

    cases = [(5, 3), (5, 0), (5, 1), (5, 40), (0, 2), (0, 40)]
    inputs = [(sample(rows, 4, 2, dtype=dtype), torch.tensor(count)) for rows, count in cases]
    graph = exact_round_trip(model, inputs, ({0: "rows"}, None))
    assert {"If", "Tile", "Transpose"} <= set(graph.operators)
    with pytest.raises(Exception, match=r"cannot be negative|Expand|Tile"):
        graph(inputs[0][0], torch.tensor(-1))


def test_repetition_written_by_hand():
    def model(x):
        return x[..., None].expand(-1, -1, 3).flatten(1), x[..., None].repeat(1, 1, 2).flatten()

    graph = exact_round_trip(model, [(sample(40, 70),)])
    assert not {"Expand", "Tile"} & set(graph.operators)


def test_tiling_is_not_taken_for_interleaving():
    def model(x):
        return x[:, None].expand(-1, 3, -1).flatten(1), x.repeat(1, 2).flatten(), x.repeat(2, 1).flatten()

    exact_round_trip(model, [(sample(900, 5),)])


@pytest.mark.parametrize("opset", [8, 9, 11, 12, 23])
def test_opsets(opset):
    def model(x):
        cases = [(3, 1), (3, None), (40, 1), (2, 0)]
        return [y.repeat_interleave(count, dim) for y in (x, x > 0) for count, dim in cases]

    graph = exact_round_trip(model, [(sample(900, 5),)], opset_version=opset)
    assert graph.proto.opset_import[0].version == opset


@pytest.mark.parametrize("opset", [9, 11])
def test_count_from_a_size_in_early_opsets(opset):
    def model(x):
        return [x[:2].repeat_interleave(x.shape[0], dim) for dim in (0, 1)]

    inputs = [(sample(rows, 5),) for rows in (3, 40)]
    graph = exact_round_trip(model, inputs, ({0: "rows"},), opset_version=opset)
    assert graph.proto.opset_import[0].version == opset


@pytest.mark.parametrize("target", ["portable", "web", "openvino", "tensorrt", "cuda"])
def test_other_targets_keep_the_expand(target):
    def model(x):
        return [x.repeat_interleave(count, dim) for count, dim in [(3, 1), (40, 1), (2, 0)]]

    graph = exact_round_trip(model, [(sample(900, 5),)], target=target)
    assert not {"Resize", "Transpose", "Pad", "Tile"} & set(graph.operators)
