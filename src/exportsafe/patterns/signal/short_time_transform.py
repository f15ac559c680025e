from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared import dft, filter_bank
from exportsafe.patterns.signal._shared.framing import frames, full_window, number
from exportsafe.patterns.signal._shared.planes import from_pairs
from exportsafe.patterns.signal.fourier_transform import BY_ROOT, NONE, scale_of, to_spectrum
from exportsafe.rules import Pattern, capabilities, check

PATTERN = Pattern(
    "short-time-transform",
    title="torch.stft",
    cause="ONNX Runtime's STFT is slow, and loses digits unless n_fft is a power of two.",
    cure="The transform is two matrix products, of which the first may be a convolution over the signal.",
)


@PATTERN.intercepts(torch.stft, Tensor.stft)
@PATTERN.rewrites("stft.center", takes_complex=True)
def stft(
    input: Tensor,
    n_fft: Any,
    hop_length: Any = None,
    win_length: Any = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    n, x = number(n_fft), input if input.ndim == 2 else input[None]
    hop, width = number(hop_length, n // 4), number(win_length, n)
    is_complex = x.is_complex() or (window is not None and window.is_complex())
    if x.dtype in (torch.float16, torch.bfloat16) and x.device.type == "cpu":
        x = x.float()  # only autocast lets these in, and it widens them
    if center:
        x = torch.nn.functional.pad(x[None], [n // 2, n // 2], pad_mode).squeeze(0)
    check(n <= x.shape[1], "RuntimeError: stft() needs a signal of at least n_fft samples")
    if align_to_window and not center:
        count = (x.shape[1] - width) // hop + 1
        x = torch.nn.functional.pad(x, [(n - width) // 2] * 2)
    else:
        count = (x.shape[1] - n) // hop + 1
    window = full_window(window, n, width, x)

    onesided = not is_complex if onesided is None else onesided
    normalization, lengths = BY_ROOT if normalized else NONE, dft.two_stage_lengths(n)
    is_tuned = capabilities().tuned_for_cpu and x.dtype == window.dtype == torch.float32
    if onesided and is_tuned and (phases := filter_bank.phase_count(n, hop)):
        planes = filter_bank.spectrum(x, window, hop, count, phases, scale_of(normalization, n))
        spectrum = from_pairs(planes.transpose(2, 3))
    elif onesided and lengths:
        x = frames(x, n, hop, count) * window[:, None]
        spectrum = from_pairs(dft.real_spectrum(x, lengths, scale_of(normalization, n)).transpose(2, 3))
    else:
        x = frames(x, n, hop, count) * window[:, None]
        spectrum = to_spectrum(x, [1], [n], normalization, False, onesided)
    spectrum = spectrum if input.ndim == 2 else spectrum.squeeze(0)
    wants_complex = is_complex if return_complex is None else return_complex
    return (spectrum if wants_complex else torch.view_as_real(spectrum)).clone()


@PATTERN.rewrites("stft", takes_complex=True)
def uncentred(x: Tensor, n_fft: int, hop: Any, width: Any, window: Tensor | None, *options: Any) -> Tensor:
    return stft(x, n_fft, hop, width, window, False, "constant", *options)
