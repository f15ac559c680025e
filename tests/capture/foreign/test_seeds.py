"""Draws after a seed that the model sets itself give eager's numbers."""

import pytest
import torch
import torch.nn.functional as F
from support import export, round_trip

from exportsafe import ExportError

ROWS = ({0: "rows"},)
RANDOM_OPERATORS = {"RandomUniformLike", "RandomNormalLike"}


def batches(*sizes):
    generator = torch.Generator().manual_seed(0)
    return [(torch.rand(n, 3, generator=generator) + 0.01,) for n in sizes]


def every_sampler(x):
    torch.manual_seed(-5)
    return (
        *(torch.randn(3), torch.randn(700), torch.randn(2, dtype=torch.complex64), torch.rand(5).half()),
        *(torch.randn_like(x.T), torch.rand_like(x.T * 2), torch.randint(2**40, (3,)), torch.randperm(6)),
        *(torch.normal(x, 2.0), torch.normal(x[0], x), torch.normal(1.0, 2.0, (2,)), torch.bernoulli(x / 2)),
        *(
            x.clone().log_normal_(),
            x.clone().random_(9),
            x.clone().T.bernoulli_(0.3),
            x.clone().uniform_(2, 3),
        ),
        *(F.dropout(x, 0.4), F.dropout1d(x, 0.4), F.alpha_dropout(x, 0.4, True), F.gumbel_softmax(x)),
        *(torch.multinomial(x, 1), torch.multinomial(x, 2), torch.multinomial(x, 5, True)),
        *(torch.poisson(torch.full((4,), 3.0)), torch.distributions.Normal(x, 1.0).sample()),
    )


def test_draws_of_fixed_size_are_constants():
    graph = round_trip(every_sampler, batches(6, 6))
    assert not {"Loop", *RANDOM_OPERATORS} & set(graph.operators)


def test_normal_numbers_at_run_time_sizes():
    def run(x):
        torch.manual_seed(1)
        return (
            torch.randn(3),
            torch.randn_like(x),
            torch.randn(x.shape[0], dtype=torch.float64),
            torch.randn(1),
        )

    round_trip(run, batches(4, 0, 1, 5, 6, 16, 15, 500), ROWS)


def test_other_draws_at_run_time_sizes():
    def run(x):
        generator, rows = torch.Generator().manual_seed(2), x.shape[0]
        return (
            torch.rand(rows, 2, generator=generator),
            x.clone().T.uniform_(-1, 1, generator=generator),
            torch.randint(-2, rows + 5, (rows,), generator=generator),
            torch.randperm(rows, generator=generator),
            torch.multinomial(x, 4, True, generator=generator),
        )

    round_trip(run, batches(4, 1, 400), ROWS)


def test_dropout_and_sampling_at_run_time_sizes():
    def run(x):
        torch.manual_seed(3)
        return F.dropout(x, 0.3), torch.multinomial(x, 1)

    units = torch.rand(64, dtype=torch.float64, generator=torch.Generator())
    if torch.equal(torch.empty(64).bernoulli_(0.5, generator=torch.Generator()).bool(), units < 0.5):
        round_trip(run, batches(4, 90), ROWS)
    else:  # this torch has MKL draw them
        with pytest.raises(ExportError, match="bernoulli_"):
            export(run, batches(4)[0], ROWS)


def test_a_seed_from_an_input_through_a_branch_and_a_loop():
    def run(x, seed):
        torch.manual_seed(seed)
        total = torch.rand(3) if x[0, 0] > 0.5 else torch.zeros(3)
        for row in x:
            total = total * torch.rand(3) + row
        return total, torch.initial_seed()

    inputs = [(torch.full((n, 3), 1 / n), torch.tensor(seed)) for n, seed in ((3, 4), (1, 2**40 + 1), (5, 0))]
    round_trip(run, inputs, (*ROWS, None))


class Saving(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()
        self.start = torch.Generator().manual_seed(9).get_state()

    def forward(self, x):
        torch.set_rng_state(self.start)
        saved, first = torch.get_rng_state(), torch.randn(3)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            inner = torch.rand(3)
        second = torch.randn(3)
        torch.set_rng_state(saved)
        self.generator.manual_seed(4)
        own = torch.rand(3, generator=self.generator), torch.rand(3, generator=torch.Generator())
        return x + first, inner, second, torch.randn(3), own


def test_states_are_saved_and_restored_and_the_real_ones_are_untouched():
    model = Saving().eval()
    before = torch.get_rng_state(), model.generator.get_state()
    export(model, batches(2)[0], verify=True)
    assert torch.equal(before[0], torch.get_rng_state()) and torch.equal(
        before[1], model.generator.get_state()
    )
    round_trip(model, batches(2, 2))


def after_a_fork(x):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
    return x + torch.rand(3)


def after_a_fresh_seed(x):
    torch.manual_seed(0)
    torch.manual_seed(torch.seed())
    return x + torch.rand(3)


@pytest.mark.parametrize("model", [after_a_fork, after_a_fresh_seed])
def test_draws_are_random_again(model):
    graph, (x,) = export(model, batches(2)[0]), batches(2)[0]
    assert (graph(x)[0] != graph(x)[0]).any()


def poisson(x):
    torch.manual_seed(0)
    return torch.poisson(x)


def half(x):
    torch.manual_seed(0)
    return torch.rand(x.shape, dtype=torch.float16)


def randomized_relu(x):
    torch.manual_seed(0)
    return F.rrelu(x, training=True)


def repeated(x):
    with torch.random.fork_rng(devices=[]):
        first = torch.rand_like(x)
    return first - torch.rand_like(x)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (poisson, "poisson"),
        (half, "draw in float32"),
        (randomized_relu, "after the seed"),
        (repeated, "repeats"),
    ],
)
def test_numbers_that_the_graph_cannot_give_are_refused(model, cause):
    with pytest.raises(ExportError, match=cause) as raised:
        export(model, batches(2)[0], ROWS)
    assert raised.value.location.source.startswith("return") and raised.value.pattern == "seeded-draws"
