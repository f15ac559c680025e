"""Fourier transforms, short-time transforms and windows."""

import onnxruntime as ort
import pytest
import torch
from support import round_trip
from torch import fft

RUN_FAILURE = ort.capi.onnxruntime_pybind11_state.InvalidArgument, ort.capi.onnxruntime_pybind11_state.Fail


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def test_every_transform_with_lengths_dimensions_and_norms():
    def model(x, z):
        return [
            *(f(z, n=n, dim=1, norm="forward") for f in (fft.fft, fft.irfft) for n in (3, 8)),
            *(f(x, norm="ortho") for f in (fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft)),
            *(f(z, s=(6, -1), dim=(2, 0)) for f in (fft.fft2, fft.ifft2, fft.ifftn)),
            *(f(x, s=(4, 7)) for f in (fft.rfftn, fft.ihfftn, fft.rfft2)),
            fft.irfftn(fft.rfftn(x)),
            fft.hfft2(fft.ihfft2(x), s=(5, 7)),
            fft.rfft((x * 9).long(), n=1),
            fft.fftshift(z),
            fft.ifftshift(x, -2),
        ]

    graph = round_trip(model, [(noise(2, 5, 6), noise(2, 5, 6, dtype=torch.complex64))], atol=1e-4)
    assert "DFT" not in graph.operators


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 5e-6), (torch.float64, 1e-13)])
def test_long_signals_keep_their_digits(dtype, atol):
    def model(x):
        spectrum = fft.rfft(x, norm="ortho")
        return spectrum, fft.irfft(spectrum, 22050, norm="ortho"), fft.ifft(x[:, :10007], norm="ortho")

    round_trip(model, [(noise(2, 48000, dtype=dtype),)], atol=atol, rtol=0)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 5e-6), (torch.float64, 1e-13)])
def test_lengths_that_are_known_only_at_run_time(dtype, atol):
    def model(x):
        spectrum = fft.rfft(x, norm="ortho")
        return spectrum, fft.irfft(spectrum * 1j, x.shape[1] + 3, norm="ortho"), fft.fftshift(x)

    shapes = [(2, 8), (1, 1), (80, 255), (3, 256), (2, 257), (1, 16000)]
    inputs = [(noise(*shape, dtype=dtype),) for shape in shapes]
    graph = round_trip(model, inputs, ({0: "batch", 1: "samples"},), atol=atol, rtol=0)
    with pytest.raises(RUN_FAILURE):
        graph(noise(2, 0, dtype=dtype))


def test_portable_target_needs_no_dft_operator():
    graph = round_trip(
        fft.rfft, [(noise(n),) for n in (3, 700)], ({0: "n"},), atol=1e-4, target="portable", opset_version=13
    )
    assert "DFT" not in graph.operators


def test_real_bins_have_the_phase_of_eager():
    def model(x):
        return fft.rfft(x)[:, ::515].angle(), fft.ihfft(x[:, :8]).angle(), fft.rfft2(x)[:, ::515].angle()

    round_trip(model, [(noise(2, 1030) - 3,), (3 - noise(2, 1030),)], atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_stft_arguments():
    def model(x, z, window):
        complex_window = torch.complex(window, window.flip(0))
        return [
            torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True),
            x[0].stft(135, 200, 20, window, pad_mode="constant", normalized=True, return_complex=False),
            torch.stft(
                x, 24, win_length=20, window=window, center=False, onesided=False, return_complex=True
            ),
            torch.stft(x, 67, 1, 30, pad_mode="circular", return_complex=True),
            torch.stft(x, 24, 5, 20, window, center=False, align_to_window=True, return_complex=True),
            torch.stft(z, 20, 7, window=window, pad_mode="replicate"),
            torch.stft(x, 20, 7, window=complex_window),
        ]

    inputs = [(noise(b, n), noise(n, dtype=torch.complex64), noise(20)) for b, n in ((2, 500), (1, 333))]
    graph = round_trip(model, inputs, ({0: "batch", 1: "samples"}, {0: "samples"}, None), atol=1e-4)
    assert not {"STFT", "DFT"} & set(graph.operators)


def test_a_nan_spoils_only_the_frames_that_hold_it():
    x = noise(1, 2000)
    x[0, 900] = torch.nan
    window = torch.hann_window(400)
    round_trip(lambda x: torch.stft(x, 400, 160, window=window, return_complex=True).abs(), [(x,)], atol=1e-4)


@pytest.mark.parametrize(("n", "hop"), [(512, 128), (400, 160), (64, 16), (1024, 256), (10, 2), (60, 90)])
def test_stft_as_a_filter_bank(n, hop):
    def model(x, window):
        spectrum = torch.stft(x, n, hop, window=window, center=False, return_complex=True)
        short = torch.stft(x[0], n, hop, n - 7, window[7:], normalized=True, return_complex=True)
        return spectrum, short, spectrum[:, [0, -1]].angle()

    window = torch.rand(n)
    inputs = [(noise(batch, length), window) for batch, length in ((2, 3001), (1, n), (3, n + hop - 1))]
    graph = round_trip(model, inputs, ({0: "batch", 1: "samples"}, None), atol=5e-5)
    assert graph.operators.count("Conv") == 2

    for place in (0, n - 1, n, n + hop, 3000):
        for special in (torch.nan, torch.inf):
            x = inputs[0][0].clone()
            x[1, place] = special
            spoiled = ~torch.from_numpy(graph(x, window)[0]).isfinite().all(3).all(1)
            assert torch.equal(spoiled, ~model(x, window)[0].isfinite().all(1))


@pytest.mark.parametrize("target", ["portable", "web", "openvino", "tensorrt", "cuda"])
def test_other_targets_take_no_filter_bank(target):
    def model(x):
        size = torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs()
        return size, size**2

    graph = round_trip(model, [(noise(1, 8000) * 0.1,)], atol=1e-4, target=target)
    assert not {"Conv", "If"} & set(graph.operators)


def test_stft_in_float64():
    window = torch.hann_window(400, dtype=torch.float64)
    inputs = [(noise(2, 2000).double(),)]
    round_trip(
        lambda x: torch.stft(x, 400, 160, window=window, return_complex=True), inputs, atol=1e-12, rtol=0
    )


@pytest.mark.filterwarnings("ignore")
def test_istft_arguments():
    def model(z, window):
        return [
            torch.istft(z, 16, 5, window=window),
            z[0].istft(17, 4, normalized=True, length=z.shape[2] * 5),
            torch.istft(z, 9, 1, center=False, onesided=False, length=7),
            torch.istft(z, 9, 3, 7, window[:7], return_complex=True),
        ]

    window = torch.hamming_window(16)
    inputs = [(noise(b, 9, n, dtype=torch.complex64), window) for b, n in ((2, 6), (1, 40), (3, 2))]
    graph = round_trip(model, inputs, ({0: "batch", 2: "frames"}, None), atol=1e-4)
    with pytest.raises(RUN_FAILURE, match="do not overlap enough"):
        graph(inputs[0][0], torch.zeros(16))


def test_frame_size_and_hop_at_run_time():
    def model(x, window):
        n = window.shape[0]
        spectrum = torch.stft(x, n, n // 3, window=window, return_complex=True)
        return spectrum, torch.istft(spectrum, n, n // 3, window=window, length=x.shape[0])

    inputs = [(noise(700), torch.hann_window(n)) for n in (16, 301)]
    round_trip(model, inputs, (None, {0: "n"}), atol=1e-4)


def test_windows_of_any_length():
    def model(x):
        n = x.shape[0]
        plain = (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window)
        return [
            *(window(n, periodic) for window in plain for periodic in (True, False)),
            torch.hamming_window(n, False, 0.6, 0.3, dtype=torch.float64),
            torch.hamming_window(window_length=n, periodic=True, alpha=0.7),
            torch.kaiser_window(n),
            torch.kaiser_window(n, False, beta=5.0),
            torch.hamming_window(5000, False),
            fft.fftfreq(n + 1, d=0.25),
            fft.rfftfreq(n + 1, 1 / (n + 1)),
        ]

    round_trip(model, [(torch.zeros(n),) for n in (8, 0, 1, 2, 33)], ({0: "n"},))


def test_signal_windows_of_any_length():
    def model(x):
        windows = torch.signal.windows
        return [f(x.shape[0], sym=False) for f in (windows.hann, windows.kaiser, windows.gaussian)]

    round_trip(model, [(torch.zeros(n),) for n in (8, 0, 1, 33)], ({0: "n"},))
