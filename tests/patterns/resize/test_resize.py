"""Interpolation and pooling equal eager on generated arguments, at sizes other than the example's."""

import pytest
import support
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

SPATIAL = {1: {0: "n", 2: "w"}, 2: {0: "n", 2: "h", 3: "w"}, 3: {0: "n", 2: "d", 3: "h", 4: "w"}}
IMAGE = (SPATIAL[2],)


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def batches(shapes, channels=2):
    torch.manual_seed(0)
    return [(torch.randn(batch, channels, *lengths),) for batch, *lengths in shapes]


def spoiled(x):
    """NaN, both infinities and a block of -inf, far enough apart to share no window."""
    x = x.clone()
    x[0, 0, 9, 8], x[0, 0, 30, 31], x[0, 0, -1, -1] = torch.nan, torch.inf, torch.inf
    x[0, 1, :7, :7], x[0, 1, 20:22, 20:22] = -torch.inf, torch.nan
    return x


def axes_of(count, elements):
    return st.tuples(*[elements] * count)


@st.composite
def interpolations(draw):
    count = draw(st.sampled_from([2, 1, 2, 3]))
    linear = ["linear", "bilinear", "trilinear"][count - 1]
    mode = draw(st.sampled_from([linear, "nearest", "nearest-exact", "area", *["bicubic"] * (count == 2)]))
    options = {"mode": mode}
    if mode in (linear, "bicubic"):
        options |= {"align_corners": draw(st.booleans()), "antialias": count == 2 and draw(st.booleans())}
    if draw(st.booleans()):
        options["size"] = draw(axes_of(count, st.integers(1, 46)))
    else:
        options["scale_factor"] = draw(axes_of(count, st.sampled_from([0.7, 1.1, 0.5, 1.0, 2.0, 2.05, 3.0])))
        options["recompute_scale_factor"] = draw(st.sampled_from([None, True]))
    scales = options.get("scale_factor", [1] * count)
    least = [1 if scale >= 1 else 2 for scale in scales]
    others = draw(st.lists(axes_of(count, st.integers(2, 30)), min_size=2, max_size=2))
    return options, [(2, *[14] * count), (1, *least), (0, *[3] * count), *((1, *shape) for shape in others)]


@seeded(10)
@given(interpolations(), st.booleans())
def test_generated_interpolation(case, dynamic):
    options, shapes = case
    inputs, sizes = batches(shapes if dynamic else shapes[-1:]), (SPATIAL[len(shapes[0]) - 1],)
    support.round_trip(lambda x: F.interpolate(x, **options), inputs, sizes if dynamic else None, atol=5e-5)


@st.composite
def poolings(draw):
    count, is_max = draw(st.sampled_from([2, 1, 3])), draw(st.booleans())
    kernel = draw(axes_of(count, st.integers(1, 4)))
    options = {
        "kernel_size": kernel,
        "stride": draw(axes_of(count, st.integers(1, 4))),
        "padding": tuple(draw(st.integers(0, size // 2)) for size in kernel),
        "ceil_mode": draw(st.booleans()),
    }
    gaps = draw(axes_of(count, st.integers(1, 2))) if is_max else [1] * count
    if is_max:
        options |= {"dilation": gaps, "return_indices": draw(st.booleans())}
    else:
        options["count_include_pad"] = draw(st.booleans())
        options |= {"divisor_override": draw(st.sampled_from([None, 3]))} if count > 1 else {}
    least = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
    shapes = [(batch, *(n + more for n in least)) for batch, more in [(2, 5), (1, 0), (1, 1), (1, 2), (0, 3)]]
    return getattr(F, f"{'max' if is_max else 'avg'}_pool{count}d"), options, shapes


@seeded(10)
@given(poolings(), st.booleans())
def test_generated_pooling(case, dynamic):
    pool, options, shapes = case
    inputs = [(x.round(),) for (x,) in batches(shapes if dynamic else shapes[:1])]  # with ties
    support.round_trip(
        lambda x: pool(x, **options), inputs, (SPATIAL[len(shapes[0]) - 1],) if dynamic else None
    )


@seeded(4)
@given(st.sampled_from([2, 1, 3]).flatmap(lambda count: axes_of(count, st.sampled_from([3, 1, 7, 35, 0]))))
def test_generated_adaptive_pooling(sizes):
    count = len(sizes)
    average, maximum = (getattr(F, f"adaptive_{kind}_pool{count}d") for kind in ("avg", "max"))
    shapes = [(batch, *[length] * count) for batch, length in [(2, 6), (1, 1), (1, 11), (0, 4)]]
    inputs = [(x.round(),) for (x,) in batches(shapes)]
    support.round_trip(lambda x: (average(x, sizes), maximum(x, sizes, True)), inputs, (SPATIAL[count],))


def test_nearest_follows_both_of_torchs_kernels():
    def model(x):
        return F.interpolate(x, scale_factor=(1.1, 2.05)), F.interpolate(x, (82, 47), mode="nearest-exact")

    support.round_trip(model, batches([(1, 7, 9), (1, 2, 2), (1, 130, 9), (1, 4, 94)]), IMAGE, atol=0, rtol=0)


def test_fast_filters_keep_nan_and_infinity_local():
    def model(x):
        return (
            F.adaptive_avg_pool2d(x, (7, 37)),
            F.interpolate(x, (42, 21), mode="area"),
            F.interpolate(x, (101, 90), mode="bicubic"),
            F.interpolate(x, (21, 35), mode="bilinear", antialias=True),
        )

    (clean,) = batches([(1, 64, 48)])
    graph = support.round_trip(model, [clean, (spoiled(clean[0]),)], atol=5e-5)
    assert "If" in graph.operators
    portable = support.round_trip(model, [(spoiled(clean[0]),)], atol=5e-5, target="portable")
    assert "If" not in portable.operators


def test_max_pooling_keeps_nan_and_infinity_in_the_blocked_layout():
    def model(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x.relu(), 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x, 2, 3, 1, 2, ceil_mode=True, return_indices=True),
            F.max_pool2d(x[0].double(), 2, return_indices=True),
            F.adaptive_max_pool2d(x, (7, 9), return_indices=True),
        )

    (clean,) = batches([(1, 40, 40)], channels=16)
    support.round_trip(model, [clean, (spoiled(clean[0]),)], atol=0, rtol=0)


def test_plain_resizing_and_pooling_are_left_alone():
    def model(x):
        doubled = F.interpolate(x, scale_factor=2)
        return (
            F.interpolate(doubled, (5, 9), mode="bilinear"),
            F.avg_pool2d(x, 2),
            F.adaptive_avg_pool2d(x, 1),
        )

    graph = support.round_trip(model, batches([(2, 6, 8), (1, 2, 3)]), IMAGE)
    assert not graph.applied
    assert "Gather" not in graph.operators  # not even a run-time check


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64, torch.float16])
def test_interpolation_in_other_dtypes(dtype):
    def model(x):
        return (
            F.interpolate(x, (9, 31), mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=1.7, mode="bicubic"),
            F.interpolate(x, (7, 5)),
            *([] if dtype == torch.float16 else [F.interpolate(x, (5, 8), mode="bicubic", antialias=True)]),
        )

    inputs = [((x.sigmoid() * 255).to(dtype),) for (x,) in batches([(1, 13, 22)], channels=3)]
    atol, rtol = (0.25, 2e-3) if dtype == torch.float16 else (1e-10, 0)
    support.round_trip(model, inputs, atol=atol, rtol=rtol)


@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"), reason="an older torch")
def test_lanczos():
    support.round_trip(
        lambda x: F.interpolate(x, (5, 30), mode="lanczos", antialias=True), batches([(1, 13, 22)])
    )


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64, torch.float16])
def test_pooling_in_other_dtypes(dtype):
    def model(x):
        return (
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x[0], 2, divisor_override=3),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        )

    inputs = [((x * 9).to(dtype),) for (x,) in batches([(1, 6, 7)])]
    support.round_trip(model, inputs, atol=1e-12, rtol=2e-3 if dtype == torch.float16 else 1e-12)


def test_windows_and_sizes_from_a_shape():
    def model(x):
        height, width = x.shape[2:]
        line = x.sum(2)
        return (
            F.avg_pool2d(x, (height // 2, 3), (2, width // 3), (0, 1), ceil_mode=True),
            F.max_pool2d(x, (height // 2, width), (1, 1), return_indices=True),
            F.max_pool1d(line, width),
            F.lp_pool1d(line, 2, width // 2),
            F.adaptive_avg_pool1d(line, height),
            F.adaptive_max_pool1d(line, height),
            F.interpolate(line, scale_factor=0.7, mode="area"),
        )

    support.round_trip(model, batches([(2, 6, 8), (1, 2, 3), (1, 9, 13)]), IMAGE)


def test_a_window_that_is_too_large_stops_the_graph():
    graph = support.export(lambda x: F.max_pool2d(x, 3), batches([(1, 4, 4)])[0], IMAGE)
    with pytest.raises(Exception, match="larger than the padded input"):
        graph(torch.zeros(1, 2, 2, 4))


def test_fractional_max_pooling():
    def model(x):
        samples = x[:, :, 0, :3].sigmoid()
        volume = x[:, :, None].expand(-1, -1, 4, -1, -1).cumsum(2)
        return (
            F.fractional_max_pool2d(x, 2, (3, 4), None, True, samples[:, :, :2]),
            F.fractional_max_pool3d(volume, 2, (2, 3, 1), None, True, samples),
        )

    support.round_trip(model, batches([(2, 7, 9), (1, 12, 6)]), IMAGE)
