import numpy as np
import pytest
import support
import torch

import exportsafe

pytestmark = pytest.mark.filterwarnings("ignore:.*reads every NaN")
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
INTEGERS = [*SIGNED.values(), torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.float32, torch.float64]
WITHOUT_NUMPY = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e5m2fnuz]


def patterns(dtype):
    """Every value of a short float; for a long one, each power of two, its neighbours and random bits."""
    signed, width = SIGNED[dtype.itemsize], 8 * dtype.itemsize
    if width <= 16:
        return torch.arange(2**width).to(signed)
    edges = (torch.arange(2**12) << (width - 12))[:, None] + torch.tensor([-1, 0, 1])
    return torch.cat([edges.flatten().to(signed), torch.randint(256, (2**16,)).byte().view(signed)])


def assert_same_bits(got, expected):
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(got), nan)
    assert got[~nan].tobytes() == expected[~nan].tobytes()


@pytest.mark.parametrize("dtype", FLOATS + WITHOUT_NUMPY, ids=str)
def test_floats_are_read_and_made_to_the_bit(dtype):
    bits = patterns(dtype)
    carrier = dtype if dtype in FLOATS else torch.float32
    values = bits.view(dtype).to(carrier)

    def model(x, bits):
        return x.to(dtype).view(bits.dtype), bits.view(dtype).to(carrier)

    graph = support.export(model, (values[:3], bits[:3]), ({0: "n"}, {0: "n"}))
    read, made = graph(values, bits)
    nan = torch.tensor(torch.nan).to(dtype).view(bits.dtype)
    np.testing.assert_array_equal(read, torch.where(values.isnan(), nan, model(values, bits)[0]))
    assert_same_bits(made, model(values, bits)[1].numpy())


@pytest.mark.parametrize("source", [torch.bool, torch.uint8, torch.int16, torch.uint32, torch.int64], ids=str)
def test_widths_change_along_the_last_axis(source):
    targets = INTEGERS + FLOATS + [torch.complex64] + [torch.bool] * (source == torch.bool)
    top = 2 if source == torch.bool else 256
    samples = [
        torch.randint(top, (n, m * source.itemsize)).byte().view(source) for n, m in ((3, 16), (1, 8), (0, 8))
    ]
    graph = support.export(lambda x: [x.view(t) for t in targets], (samples[0],), ({0: "n", 1: "m"},))
    for x in samples:
        for got, dtype in zip(graph(x), targets, strict=True):
            expected = support.array(x.view(dtype))
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            assert_same_bits(got, expected)


def test_floats_of_other_widths_scalars_and_complex_numbers():
    def model(x, z):
        return (
            x.view(torch.float64),
            x.view(torch.uint8),
            x.double().view(torch.int16),
            x.t().view(torch.int32),
            x[0, 0].view(torch.int32),
            (x > 0).view(torch.uint8).view(torch.bool),
            z.view(torch.float32),
            z[0].view(torch.int64),
        )

    inputs = [(torch.randn(3, 4), torch.randn(2, dtype=torch.complex64)) for _ in range(2)]
    support.round_trip(model, inputs, atol=0, rtol=0)


def test_writes_reach_the_tensor_and_its_views():
    def model(x):
        x = x.clone()
        bits = x.view(torch.int32)
        bits[0] &= 0x7FFFFFFF
        x.view(torch.uint8)[:, ::4] = 0
        x[1] *= 2
        x.t().view(torch.int32).contiguous().zero_()
        return x, bits

    support.round_trip(model, [(torch.randn(n, 4),) for n in (3, 2)], ({0: "n"},), atol=0, rtol=0)


@pytest.mark.filterwarnings("error:.*reads every NaN")
def test_bits_that_pass_through_floats_keep_their_payloads():
    packed = torch.tensor([-1, -2, 0x7F800001, 5], dtype=torch.int32).view(torch.float32)

    def model(bits):
        written = bits.clone()
        written.view(torch.float32)[0] = 1.5
        moved = torch.cat([bits.view(torch.float32).flip(0), packed])
        return written, moved.view(torch.uint8), packed.view(torch.int16) + bits[0]

    support.round_trip(model, [(torch.tensor([3, -1, -77, 0x7FC00123], dtype=torch.int32),)])


def test_the_limit_on_nan_is_told():
    with pytest.warns(UserWarning, match="reads every NaN"):
        support.export(lambda x: x.view(torch.int32), (torch.randn(2),))


def test_a_ragged_last_axis_fails():
    graph = support.export(lambda x: x.view(torch.int32), (torch.ones(2, 4).byte(),), ({1: "n"},))
    with pytest.raises(Exception, match="whole elements"):
        graph(torch.ones(2, 6).byte())
    with pytest.raises(exportsafe.ExportError, match="cannot be 0"):
        support.export(lambda x: x.view(torch.uint8), (torch.tensor(1.0),))


def test_casts_to_float8_overflow_as_in_eager():
    formats = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
    values = patterns(torch.float16).view(torch.float16)

    def model(x):
        return [source.to(dtype).float() for dtype in formats for source in (x, x.double() * 2)]

    support.round_trip(model, [(values,)], atol=0, rtol=0)
