"""Fixed-size buffers and resizing, in the forms that every target but the CPU's gets."""

import contextlib

import pytest
import support
import torch
import torch.nn.functional as F

import exportsafe

DATA_DEPENDENT = {"NonZero", "Compress"}
WEIGHT = torch.linspace(-1, 1, 6).view(3, 2)


def into(write):
    def model(x, keep):
        buffer = torch.full((8, 2), 7.0) + x.sum()
        write(buffer, x[keep])
        return buffer

    return model


BUFFERS = {
    "rows less the first": lambda x, keep: exportsafe.pad_to(x[keep] - x[keep][:1], 8),
    "compact": lambda x, keep: exportsafe.compact(x, keep, 8, fill=-1),
    "compact, truncating": lambda x, keep: exportsafe.compact(x, keep, 2, overflow="truncate"),
    "pad_to": lambda x, keep: exportsafe.pad_to(x[keep], 8),
    "pad_to, truncating": lambda x, keep: exportsafe.pad_to(x[keep], 2, overflow="truncate"),
    "positions": lambda x, keep: exportsafe.pad_to(keep.nonzero().squeeze(1), 8, fill=-1),
    "positions in a matrix": lambda x, keep: exportsafe.pad_to((x > 0).nonzero(), 16, fill=-1),
    "by positions": lambda x, keep: exportsafe.pad_to(x[torch.where(keep)[0]], 8),
    "a counted start": lambda x, keep: exportsafe.pad_to(x[: keep.sum()], 8),
    "row by row": lambda x, keep: exportsafe.pad_to(
        torch.cat([F.linear(x[keep] * 2, WEIGHT).relu(), x[keep][:, 0, None].log()], 1), 8
    ),
    "a counted start of a result": lambda x, keep: exportsafe.pad_to(x.sigmoid()[: keep.sum()], 8),
    "along other axes": lambda x, keep: exportsafe.pad_to(
        (x[keep] @ WEIGHT.T).softmax(1)[:, [2, 0]].sum(-1) + x[keep].argmax(1), 8
    ),
    "index_copy": into(lambda buffer, rows: buffer.index_copy_(0, torch.arange(len(rows)), rows)),
    "index_put": into(lambda buffer, rows: buffer.__setitem__(torch.arange(len(rows)), rows)),
    "slice": into(lambda buffer, rows: buffer.__setitem__(slice(len(rows)), rows)),
}


def selections():
    masks = [[1, 0, 1, 1, 0], [0, 0, 0], [1] * 8, [], [0, 1]]
    return [(torch.randn(len(mask), 2), torch.tensor(mask, dtype=torch.bool)) for mask in masks]


@pytest.mark.parametrize("name", BUFFERS)
def test_a_fixed_buffer_needs_no_data_dependent_size(name):
    graph = support.round_trip(BUFFERS[name], selections(), ({0: "n"}, {0: "n"}), target="portable")
    assert not DATA_DEPENDENT & set(graph.operators)


@pytest.mark.parametrize("name", ["a counted start of a result", "slice"])
def test_a_fixed_buffer_from_a_fixed_number_of_rows(name):
    inputs = [(torch.randn(5, 2), torch.tensor(mask).bool()) for mask in ([0, 0, 1, 0, 0], [1, 0, 1, 1, 0])]
    graph = support.round_trip(BUFFERS[name], inputs, target="portable")
    assert not DATA_DEPENDENT & set(graph.operators)


@pytest.mark.parametrize("name", ["compact", "pad_to", "slice"])
def test_an_overflow_still_fails(name):
    graph = support.export(BUFFERS[name], selections()[0], ({0: "n"}, {0: "n"}), target="portable")
    with pytest.raises(Exception, match=r"overflow|more rows"):
        graph(torch.ones(9, 2), torch.ones(9, dtype=torch.bool))


@pytest.mark.parametrize("mix", [lambda rows: rows.flip(0), lambda rows: rows - rows[-1:]])
def test_rows_that_depend_on_each_other_keep_their_run_time_size(mix):
    def model(x, keep):
        return exportsafe.pad_to(mix(x[keep]), 8)

    graph = support.round_trip(model, selections(), ({0: "n"}, {0: "n"}), target="portable")
    assert DATA_DEPENDENT & set(graph.operators)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("target", ["cuda", "portable", "openvino"])
def test_a_run_time_scale_is_one_resize(mode, target):
    scales = [(2, 3), (0.7, 0.9), (1.05, 1.04), (1, 1), (1.05, 2), (0.1, 1.1), (1.3, 1 / 3), (0.3, 0.6)]
    inputs = [(torch.rand(1, 2, 10, n), torch.tensor(pair).float()) for pair in scales for n in (20, 9)]

    def model(x, scales):
        return exportsafe.resize(x, scales=scales, mode=mode)

    graph = support.round_trip(model, inputs, ({3: "width"}, None), target=target, checks=False)
    assert graph.operators.count("Resize") == 1
    assert not {"If", "GatherElements", "Range"} & set(graph.operators)


@pytest.mark.parametrize("target", [None, "cuda"])
def test_the_helpers_take_a_target_under_the_stock_exporter(target):
    def model(x, scales):
        resized = exportsafe.resize(x, scales=scales, mode="bicubic")
        return resized, exportsafe.compact(x[0, 0], x[0, 0, :, 0] > 0.99, 3)

    inputs = [(torch.rand(1, 1, 4, 5), torch.tensor([scale, 2.0])) for scale in (1.5, 0.7)]
    with exportsafe.targeting(target) if target else contextlib.nullcontext():
        graph = support.stock_export(model, inputs[0])
    support.assert_matches(graph, model, inputs)
    assert ("Resize" in graph.operators) == (DATA_DEPENDENT.isdisjoint(graph.operators)) == bool(target)
    with pytest.raises(Exception, match="overflow"):
        graph(torch.ones(1, 1, 4, 5), inputs[0][1])
