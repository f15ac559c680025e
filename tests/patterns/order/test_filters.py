from importlib.util import find_spec

import numpy as np
import pytest
import support
import torch


def by_definition(x, reversed_denominator, padded):
    order, outputs = reversed_denominator.shape[1] - 1, padded.numpy()
    with np.errstate(all="ignore"):
        for t in range(x.shape[2]):
            feedback = (outputs[..., t : t + order] * reversed_denominator.numpy()[:, :order]).sum(-1)
            outputs[..., t + order] = x.numpy()[..., t] - feedback
    return padded


@pytest.fixture(scope="module")
def all_pole():
    """torchaudio's operator, or where that is not installed, one of the same name and meaning."""
    library = torch.library.Library("torchaudio", "FRAGMENT")
    if find_spec("torchaudio"):
        import torchaudio  # noqa: F401
    else:
        library.define("_lfilter_core_loop(Tensor x, Tensor a, Tensor(a!) padded) -> Tensor(a!)")
        library.impl("_lfilter_core_loop", by_definition, "CPU")

    def model(x, denominator, past):
        padded = torch.cat([past, torch.zeros_like(x)], 2)
        torch.ops.torchaudio._lfilter_core_loop(x, denominator.flip(1), padded)
        return padded

    yield model
    del library


def call(poles, batch, samples, dtype=torch.float32):
    denominator = torch.tensor(np.array([np.atleast_1d(np.poly(row)).real for row in poles]), dtype=dtype)
    x, past = (torch.randn(batch, len(poles), n, dtype=dtype) for n in (samples, len(poles[0])))
    return x, denominator, past


def test_any_length_order_and_channels(all_pole):
    two = [[0.9j, -0.9j], [0.99, -0.5]]
    inputs = [call(two, batch, samples) for batch, samples in ((2, 300), (1, 1), (3, 128), (1, 129), (2, 0))]
    inputs += [call([[0.8]], 2, 400), call([[]], 2, 5), call([[0.5, 0.2, -0.7]] * 3, 0, 9)]
    echo = torch.zeros(1, 151)
    echo[0, 0], echo[0, -1] = 1, 0.5
    inputs.append((torch.randn(1, 1, 500), echo, torch.randn(1, 1, 150)))
    shapes = ({0: "b", 1: "c", 2: "t"}, {0: "c", 1: "taps"}, {0: "b", 1: "c", 2: "order"})
    support.round_trip(all_pole, inputs, shapes, atol=1e-4)


def test_a_nan_or_an_overflow_reaches_only_later_samples(all_pole):
    inputs = [call([[pole]], 1, 200) for pole in (0.5, 0.5, 0.5, 2.0)]
    inputs[1][0][..., 70], inputs[2][0][..., 150] = torch.nan, torch.inf
    support.round_trip(all_pole, inputs)


def test_float64_keeps_its_digits_with_clustered_poles(all_pole):
    inputs = [call([[pole] * 5], 1, 600, torch.float64) for pole in (0.5, 0.97)]
    graph = support.export(all_pole, inputs[0])
    for args, bound in zip(inputs, (1e-13, 1e-7), strict=True):
        expected = all_pole(*args).numpy()
        assert abs(graph(*args)[0] - expected).max() < bound * abs(expected).max()


def test_torchaudio_filters():
    functional = pytest.importorskip("torchaudio.functional")
    a, b = torch.tensor([[2.0, -1.5, 0.6], [1.0, 0.3, 0.0]]), torch.rand(2, 3)

    def model(wave, cutoff):
        return (
            functional.lfilter(wave, a, b),
            functional.lfilter(wave, a, b, clamp=False, batching=False),
            functional.filtfilt(wave, a[0], b[0]),
            functional.highpass_biquad(wave, 16000, cutoff),
            functional.equalizer_biquad(wave, 16000, 1000, 3.0),
            functional.overdrive(wave),
        )

    inputs = [(torch.randn(n, 2, t) / 4, torch.tensor(hz)) for n, t, hz in ((2, 300, 500.0), (1, 7, 3e3))]
    support.round_trip(model, inputs, ({0: "batch", 2: "time"}, None))
