"""Random operators have torch's distributions. A correct sampler fails a run less than once in a million."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import export

from exportsafe.errors import ExportError

COUNT = 20_000
# Two samples of one distribution differ by more than this with probability 2 * exp(-COUNT * LIMIT^2).
LIMIT = 0.031


def distance(a, b):
    """The Kolmogorov-Smirnov statistic."""
    a, b = np.sort(a.astype(np.float64)), np.sort(b.astype(np.float64))
    points = np.concatenate([a, b])
    return np.abs(np.searchsorted(a, points, "right") - np.searchsorted(b, points, "right")).max() / len(a)


def assert_distributed_like_eager(model):
    ones = torch.ones(COUNT)
    graph = export(model, (torch.ones(5),), ({0: "n"},))
    for index, (got, expected) in enumerate(zip(graph(ones), model(ones), strict=True)):
        assert (got.shape, got.dtype) == (expected.shape, expected.numpy().dtype), index
        assert distance(got, expected.numpy()) < LIMIT, index


def test_elementary_distributions():
    def model(x):
        n, new = x.shape[0], x.clone
        return [
            *(
                torch.rand(n),
                torch.randn(n, dtype=torch.float64),
                torch.rand_like(x.half()),
                torch.normal(2.0, x * 3),
            ),
            *(new().uniform_(-2, 5), new().normal_(1, 2), new().exponential_(3), new().cauchy_(1, 2)),
            *(new().log_normal_(), new().geometric_(0.3), new().bernoulli_(0.2), new().bernoulli_(x * 0.7)),
            *(
                torch.randint(-3, 4, (n,)),
                torch.randint(2**60, (n,)) % 7,
                x.long().random_(),
                x.byte().random_(9),
            ),
            *(
                x.long().random_(-(2**63), None),
                torch.randint_like(x, n),
                torch.randperm(n).diff(prepend=x[:1].long()),
            ),
            *(F.dropout(x, 0.3), F.alpha_dropout(x, 0.3, True), F.rrelu(-x, training=True)),
            F.dropout1d(x[None, :, None], 0.25)[0, :, 0],
            attend_with_dropout(x),
        ]

    def attend_with_dropout(x):
        rows = x[:, None, None, None]
        return F.scaled_dot_product_attention(rows, rows, rows, dropout_p=0.5).flatten()

    assert_distributed_like_eager(model)


def test_distributions_drawn_by_loops():
    def model(x):
        return [
            *(*torch.poisson(torch.stack([x * 0.7, x * 500])), torch.binomial(x * 37, x * 0.2)),
            *(torch._standard_gamma(x * 0.3), torch.distributions.Beta(x * 2, x * 5).sample()),
        ]

    assert_distributed_like_eager(model)


def test_draws_are_independent():
    def model(x):
        draws = (
            torch.rand_like,
            torch.randn_like,
            lambda x: torch.bernoulli(x / 2),
            lambda x: F.dropout(x, 0.5),
        )
        return [draw(x) - draw(x) for draw in draws]

    assert_distributed_like_eager(model)


def test_multinomial():
    def model(x):
        weights = x[:, None] * torch.tensor([0.0, 1.0, 6.0, 0.0, 3.0])
        drawn = [
            torch.multinomial(weights, count, replacement) for count, replacement in ((3, False), (2, True))
        ]
        return [
            *((row * 5 ** torch.arange(row.shape[1])).sum(1) for row in drawn),
            torch.multinomial(weights, 1, True)[:, 0],
            torch.multinomial(x, x.shape[0]).sort().values,
        ]

    assert_distributed_like_eager(model)


def test_half_precision_never_draws_one():
    assert export(torch.rand_like, (torch.ones(COUNT).half(),))(torch.ones(COUNT).half())[0].max() < 1


def test_bad_weights_stop_the_graph():
    graph = export(lambda weights: torch.multinomial(weights, 1), (torch.ones(3),))
    with pytest.raises(Exception, match="multinomial"):
        graph(torch.tensor([1.0, -1.0, 1.0]))


def test_a_generator_is_refused():
    generator = torch.Generator()
    with pytest.raises(ExportError, match="Generator"):
        export(lambda x: x + torch.randn(3, generator=generator), (torch.ones(3),))
