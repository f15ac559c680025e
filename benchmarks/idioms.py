"""Idioms of model code that the stock exporter turns into slow graphs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import rand, randint, randn


@dataclass(frozen=True)
class Idiom:
    """`sample(n)` makes arguments, where `n` scales a size. `dynamic` names the free axes of each."""

    forward: Callable
    sample: Callable
    dynamic: tuple
    atol: float = 1e-4


def compact(capacity, share):
    def forward(x, mask):
        index = torch.nonzero(mask).squeeze(1)
        return torch.zeros(capacity, 4).index_copy_(0, torch.arange(index.shape[0]), x[index])

    def sample(n):
        rows = n(100_000)
        return randn(rows, 4), rand(rows) < share * min(1, 100_000 / rows)

    return Idiom(forward, sample, ({0: "rows"}, {0: "rows"}))


def keep_first_rows(x, mask):
    rows, out = x[mask][:1000], torch.zeros(1000, 4)
    out[torch.arange(rows.shape[0])] = rows
    return out


def write_cache(cache, key, position):
    cache = cache.clone()
    cache[:, :, position] = key
    return cache


def cache_idiom(forward):
    return Idiom(
        forward,
        lambda n: (randn(1, 32, n(4096), 128), randn(1, 32, 1, 128), randint(n(4096), (1,))),
        ({2: "length"}, None, None),
    )


def write_steps(x):
    out, state = torch.zeros_like(x), x[:, 0]
    for step in range(x.shape[1]):
        state = torch.maximum(state, x[:, step])
        out[:, step] = state
    return out


def zero_masked(x, mask):
    x = x.clone()
    x[mask] = 0.0
    return x


def double_masked(x, mask):
    x = x.clone()
    x[mask] = x[mask] * 2
    return x


def mask_idiom(forward):
    return Idiom(
        forward, lambda n: (randn(1, n(2048), 1024), rand(1, n(2048), 1024) < 0.3), ({1: "rows"}, {1: "rows"})
    )


def regulate_length(tokens):
    """The width is scaled, since the stock graph's memory is quadratic in the number of tokens."""
    return Idiom(
        lambda x, counts: torch.repeat_interleave(x, counts, dim=0),
        lambda n: (randn(tokens, n(384)), randint(12, (tokens,))),
        ({0: "tokens", 1: "width"}, {0: "tokens"}),
    )


def enlarge(x, scale):
    factor = scale.item()
    return F.interpolate(x, size=(x.shape[2] * factor, x.shape[3] * factor), mode="bicubic")


def write_block(x, block):
    x = x.clone()
    x[:, :, 64:128] = block
    return x


def channel_idiom(first, second):
    def forward(x):
        x = x.clone()
        x[..., 0:1] = first(x[..., 0:1])
        x[..., 1:2] = second(x[..., 1:2])
        return x

    return Idiom(forward, lambda n: (randn(4, 1, 6, n(40_000), 2),), ({0: "batch", 3: "points"},))


def aggregate(reduce):
    def forward(x, index):
        spread = index[:, None].expand(-1, 64)
        return x.new_zeros(20_000, 64).scatter_reduce(0, spread, x, reduce, include_self=reduce == "sum")

    return Idiom(
        forward,
        lambda n: (randn(n(200_000), 64), randint(20_000, (n(200_000),))),
        ({0: "edges"}, {0: "edges"}),
    )


def spectrogram(n_fft, hop, finish=torch.view_as_real):
    window = torch.hann_window(n_fft)
    return Idiom(
        lambda x: finish(torch.stft(x, n_fft, hop, window=window, return_complex=True)),
        lambda n: (randn(1, n(160_000)) * 0.1,),
        ({1: "samples"},),
        atol=1e-3,
    )


IDIOMS = {
    "adaptive pool, 64 to 7": Idiom(
        lambda x: F.adaptive_avg_pool2d(x, 7), lambda n: (randn(1, n(512), 64, 64),), ({1: "channels"},)
    ),
    "area resize, 512 to 224": Idiom(
        lambda x: F.interpolate(x, size=(224, 224), mode="area"),
        lambda n: (rand(1, n(3), 512, 512),),
        ({1: "channels"},),
    ),
    "bicubic, run-time scale": Idiom(
        enlarge, lambda n: (rand(1, 3, n(256), 256), torch.tensor(3)), ({2: "height", 3: "width"}, None)
    ),
    "cache, index_copy": cache_idiom(lambda cache, key, position: cache.index_copy(2, position, key)),
    "cache[:, :, i] = k": cache_idiom(write_cache),
    "channels, affine": channel_idiom(lambda x: x / 1600, lambda x: x / 928),
    "channels, nonlinear": channel_idiom(torch.sigmoid, torch.exp),
    "compact, 1000 rows": compact(1000, 0.008),
    "compact, 20000 rows": compact(20_000, 0.15),
    "compact, overflowing": Idiom(
        keep_first_rows, lambda n: (randn(n(100_000), 4), rand(n(100_000)) < 0.5), ({0: "rows"}, {0: "rows"})
    ),
    "gather, expanded index": Idiom(
        lambda x, index: torch.gather(x, 0, index[:, None].expand(-1, 64)),
        lambda n: (randn(20_000, 64), randint(20_000, (n(200_000),))),
        ({0: "nodes"}, {0: "edges"}),
    ),
    "inverse, 3x3": Idiom(
        lambda x: torch.linalg.inv(x), lambda n: (rand(n(10_000), 3, 3) + 3 * torch.eye(3),), ({0: "batch"},)
    ),
    "one_hot": Idiom(
        lambda labels: F.one_hot(labels, 256).float(), lambda n: (randint(256, (n(20_000),)),), ({0: "rows"},)
    ),
    "out[:, t] = y, 256 times": Idiom(write_steps, lambda n: (randn(n(8), 256, 64),), ({0: "batch"},)),
    "repeat_interleave, 200 counts": regulate_length(200),
    "repeat_interleave, 2000 counts": regulate_length(2000),
    "repeat_interleave, heads": Idiom(
        lambda x: x.repeat_interleave(4, dim=1), lambda n: (randn(1, 8, n(1024), 128),), ({2: "length"},)
    ),
    "repeat_interleave, last axis": Idiom(
        lambda x: x.repeat_interleave(4, dim=-1), lambda n: (randn(16, 256, n(256)),), ({2: "length"},)
    ),
    "roll": Idiom(
        lambda x: torch.roll(x, (-3, -3), (1, 2)), lambda n: (randn(n(8), 56, 56, 96),), ({0: "batch"},)
    ),
    "scatter_reduce, amax": aggregate("amax"),
    "scatter_reduce, sum": aggregate("sum"),
    "searchsorted": Idiom(
        lambda edges, x: torch.searchsorted(edges, x),
        lambda n: (randn(10_000).sort().values, randn(n(10_000))),
        ({0: "edges"}, {0: "values"}),
    ),
    "stft, 400": spectrogram(400, 160),
    "stft, 512": spectrogram(512, 128),
    "stft, power": spectrogram(400, 160, lambda z: z.abs() ** 2),
    "unfold, 16x16 patches": Idiom(
        lambda x: F.unfold(x, 16, stride=16), lambda n: (randn(n(8), 3, 224, 224),), ({0: "batch"},)
    ),
    "x[:, :, 64:128] = y": Idiom(
        write_block,
        lambda n: (randn(1, n(64), 256, 256), randn(1, n(64), 64, 256)),
        ({1: "channels"}, {1: "channels"}),
    ),
    "x[:, index]": Idiom(
        lambda x, index: x[:, index],
        lambda n: (randn(16, n(4096), 64), randint(n(4096), (n(1024),))),
        ({0: "batch", 1: "length"}, {0: "picks"}),
    ),
    "x[b, :, t]": Idiom(
        lambda x, b, t: x[b, :, t],
        lambda n: (randn(16, 256, n(1000)), randint(16, (n(512),)), randint(n(1000), (n(512),))),
        ({0: "batch", 2: "length"}, {0: "picks"}, {0: "picks"}),
    ),
    "x[i, :, :n]": Idiom(
        lambda x, i, count: x[i, :, :count],
        lambda n: (randn(16, 256, n(4000)), randint(16, ()), randint(n(900), n(1100), ())),
        ({0: "batch", 2: "length"}, None, None),
    ),
    "x[mask] = 0": mask_idiom(zero_masked),
    "x[mask] = x[mask] * 2": mask_idiom(double_masked),
}
