import functools

import pytest
import support
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from exportsafe import resize

EXPORTERS = [support.stock_export, support.export]
DYNAMIC = torch.export.Dim.DYNAMIC
ANY_RANK = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
MODES = {
    1: [*ANY_RANK, {"mode": "linear"}, {"mode": "linear", "align_corners": True}],
    2: [{"mode": "nearest"}, {"mode": "bilinear", "antialias": True}, {"mode": "bicubic"}],
    3: [{"mode": "trilinear"}],
}
scale = st.sampled_from([1.0, 2.0, 3.0, 0.5, 1.05]) | st.floats(0.5, 3.5, width=32)


def helper(x, scales, sizes):
    options = MODES[x.ndim - 2]
    return [resize(x, scales=scales, **o) for o in options] + [resize(x, sizes=sizes, **options[0])]


def reference(x, scales, sizes):
    options = MODES[x.ndim - 2]
    scaled = [F.interpolate(x, scale_factor=scales.tolist(), **o) for o in options]
    return [*scaled, F.interpolate(x, sizes.tolist(), **options[0])]


@functools.cache
def exported(exporter, rank):
    args = torch.rand(1, 2, *range(4, 4 + rank)), torch.full([rank], 2.0), torch.full([rank], 3)
    return exporter(helper, args, (dict.fromkeys(range(2, 2 + rank), DYNAMIC), None, None))


@pytest.mark.parametrize(
    ("exporter", "rank"), [*((support.stock_export, r) for r in MODES), (support.export, 1)]
)
@settings(max_examples=25)  # results are at least 2 wide: at 1, torch 2.13 antialiases wrongly
@given(st.lists(st.tuples(st.integers(4, 9), scale, st.integers(1, 11)), min_size=3, max_size=3))
def test_equals_interpolate(exporter, rank, axes):
    shape, scales, sizes = zip(*axes[:rank], strict=True)
    args = torch.rand(1, 2, *shape), torch.tensor(scales), torch.tensor(sizes)
    torch.testing.assert_close(helper(*args), reference(*args), atol=0, rtol=0)
    support.assert_matches(exported(exporter, rank), reference, [args])


class Spellings(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.refine = torch.nn.Conv2d(2, 1, 3, padding=1)

    def forward(self, x, scales):
        return (
            self.refine(resize(x, scales=scales, mode="bilinear")),
            resize(x, scales=scales[2]),
            resize(x, scales=[scales[3], 1.5]),
            resize(x, scales=2.3, mode="bicubic"),
            resize(x, sizes=(x.shape[3], 5)),
            resize(x, sizes=(scales[2:] * 4).int()),
        )


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_every_way_to_give_the_amounts(exporter):
    model = Spellings().eval()
    if exporter is support.stock_export and torch.__version__ < "2.10":
        model.refine = torch.nn.Tanh()  # this torch.export cannot convolve a size that depends on the data
    inputs = [(torch.rand(2, 2, 5, 7), torch.tensor([1, 1, h, w])) for h, w in ((2.0, 3.0), (1.5, 0.7))]
    graph = exporter(model, inputs[0])
    support.assert_matches(graph, model, inputs)
    for scales, text in (
        ([1, 2, 2.0, 2], "batch and channels"),
        ([1, 1, -1.0, 2], "ONNXRuntimeError"),
    ):
        with pytest.raises(Exception, match=text):
            graph(inputs[0][0], torch.tensor(scales))


def test_unmodified_interpolate_takes_run_time_amounts():
    def model(x, scale, size):
        return (
            F.interpolate(x, scale_factor=scale.item(), mode="bilinear"),
            F.interpolate(x, scale_factor=(scale.item(), 2), mode="nearest-exact"),
            F.interpolate(x, scale_factor=scale, mode="bilinear", recompute_scale_factor=True),
            F.interpolate(x, scale_factor=scale.item(), mode="area"),
            F.interpolate(x, scale_factor=size.item() / x.shape[2]),
            F.interpolate(x, size=(size, 4), mode="bicubic", align_corners=True),
            F.interpolate(x, size=size),
        )

    picks = ((2.0, 3), (0.7, 12), (1.5, 10), (2.3, 2))
    inputs = [(torch.rand(1, 2, 10, 6), torch.tensor(s), torch.tensor(n)) for s, n in picks]
    assert "tensor-scale-resize" in support.round_trip(model, inputs).applied


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({}, ValueError, "either scales or sizes"),
        ({"scales": 2, "sizes": 2}, ValueError, "either scales or sizes"),
        ({"scales": torch.ones(3)}, ValueError, "scales has 3 entries"),
        ({"scales": torch.ones(2, 2)}, TypeError, "scales must be"),
        ({"scales": [2, 1, 2, 2]}, ValueError, "batch and channels"),
        ({"scales": torch.tensor([0.0])}, ValueError, "scales must be positive"),
        ({"sizes": torch.ones(2)}, TypeError, "sizes must be integers"),
        ({"sizes": 2.5}, TypeError, "sizes must be"),
        ({"sizes": 2, "mode": "linear"}, ValueError, "mode is one of"),
        ({"sizes": 2, "align_corners": True}, ValueError, "align_corners must be None"),
        ({"sizes": 2, "antialias": True}, ValueError, "antialias needs"),
    ],
)
def test_wrong_arguments_are_named(options, error, text):
    with pytest.raises(error, match=text):
        resize(torch.rand(1, 1, 4, 4), **options)
