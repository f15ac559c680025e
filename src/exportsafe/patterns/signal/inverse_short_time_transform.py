from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared import dft
from exportsafe.patterns.signal._shared.framing import by_parts, full_window, number, overlap_add
from exportsafe.patterns.signal.fourier_transform import BY_LENGTH, BY_ROOT, to_real_signal, to_spectrum
from exportsafe.rules import Pattern, check

PATTERN = Pattern(
    "inverse-short-time-transform",
    title="torch.istft",
    cause="It has no lowering, and its decomposition fixes the length and needs a scatter.",
    cure="Frames are inverted by matrix products, and added up as shifted blocks.",
)
_LEAST_ENVELOPE = 1e-11  # torch refuses to divide by less


@PATTERN.intercepts(torch.istft, Tensor.istft)
@PATTERN.rewrites("istft", takes_complex=True)
def istft(
    input: Tensor,
    n_fft: Any,
    hop_length: Any = None,
    win_length: Any = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Tensor:
    n, spectrum = number(n_fft), input if input.ndim == 3 else input[None]
    hop, bins, count = number(hop_length, n // 4), *spectrum.shape[1:]
    fits = (bins == n) | (bins == n // 2 + 1) if onesided is None else bins == (n // 2 + 1 if onesided else n)
    check(fits, "RuntimeError: the number of frequencies given to istft() does not match n_fft")
    check(count >= 1, "RuntimeError: istft() needs at least one frame")
    normalization = BY_ROOT if normalized else BY_LENGTH
    spectrum = spectrum.transpose(0, 1)
    if return_complex:
        x = to_spectrum(spectrum, [0], [n], normalization, True, False)
    else:
        x = to_real_signal(spectrum, [0], [n], normalization, True)
    window = full_window(window, n, number(win_length, n), x)[:, None, None]

    start, covered = n // 2 if center else 0, n + hop * (count - 1)
    length = number(length, covered - 2 * start)
    kept = torch.sym_min(length, covered - start)

    def add_up(pieces: Tensor) -> Tensor:
        return by_parts(lambda plane: dft.resize(overlap_add(plane, hop)[:, start:], 1, kept), pieces)

    envelope = add_up((window * window).expand(n, 1, count))
    check(
        ~(envelope.abs() < _LEAST_ENVELOPE).any(),
        "RuntimeError: the windows of istft() do not overlap enough to be inverted",
    )
    signal = by_parts(lambda plane: dft.resize(plane, 1, length), add_up(x * window) / envelope)
    return (signal if input.ndim == 3 else signal[0]).clone()
