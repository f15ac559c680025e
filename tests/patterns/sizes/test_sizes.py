"""Operators whose amounts are known only when the graph runs."""

import pytest
import support
import torch

ROWS = ({0: "rows"},)


def of_lengths(*lengths):
    torch.manual_seed(0)
    return [(torch.randn(length, 2),) for length in lengths]


def summary(pieces):
    return torch.stack([piece.sum() + 100 * piece.shape[0] for piece in pieces])


def test_the_number_of_pieces_follows_the_size():
    def model(x):
        count = x.shape[0] // 3 + 1
        cuts = x.chunk(4), x.chunk(count), x.split(3), torch.split(x, count), x.tensor_split(3)
        return [summary(pieces) for pieces in (*cuts, x.tensor_split(count), x.tensor_split([1, -1, count]))]

    support.round_trip(model, of_lengths(8, *range(12)), ROWS)


def test_pieces_from_a_tensor_of_amounts():
    def model(x, sizes):
        return summary(x.split(sizes.tolist())), summary(x.tensor_split(sizes))

    inputs = [(torch.randn(sum(sizes), 2), torch.tensor(sizes)) for sizes in ([2, 3, 1], [0, 4], [1])]
    graph = support.round_trip(model, inputs, ({0: "rows"}, {0: "pieces"}))
    with pytest.raises(Exception, match="add up"):
        graph(torch.randn(4, 2), torch.tensor([1, 2]))


def test_two_chunks_need_no_control_flow_and_are_views():
    def model(x):
        x = x.clone()
        first, second = x.chunk(2)
        second.mul_(2)
        return first, x

    graph = support.round_trip(model, of_lengths(6, 5, 2, 0), ROWS)
    assert "Loop" not in graph.operators


def test_roll():
    def model(x, shift):
        n = shift.item()
        return x.roll(n), x.roll(n, -1), x.roll((n, -3), (0, 1)), x.roll((1, n, 2), (1, 2, 1)), x.flip(0, 1)

    cases = [((3, 4, 20), 2), ((1, 1, 20), -7), ((0, 2, 20), 1), ((2, 0, 20), 0), ((5, 2, 20), 41)]
    support.round_trip(model, [(torch.randn(s), torch.tensor(n)) for s, n in cases], ({0: "h", 1: "w"}, None))


def test_repeats():
    def model(x, counts, times):
        n = times.item()
        by_counts = x.repeat_interleave(counts, 0), x.T.repeat_interleave(counts, -1)
        by_number = x.repeat_interleave(n, 0), x.repeat_interleave(times, 1), x.repeat_interleave(2)
        return by_counts, by_number, torch.repeat_interleave(counts.int()), x.repeat(n, 1, 2), x.tile((n,))

    cases = [([2, 0, 3], 2), ([0, 0], 1), ([4], 0), ([], 3)]
    inputs = [(torch.randn(len(c), 20), torch.tensor(c).long(), torch.tensor(n)) for c, n in cases]
    graph = support.round_trip(model, inputs, ({0: "rows"}, {0: "rows"}, None))
    with pytest.raises(Exception, match="negative"):
        graph(torch.randn(2, 20), torch.tensor([3, -1]), torch.tensor(1))


def test_ranges():
    def model(x):
        n = x.shape[0]
        counted = (
            torch.arange(0, n / 10, 0.1),
            torch.arange(n, -1, -2, dtype=torch.float64),
            torch.arange(n + 0.5),
        )
        spaced = torch.linspace(-1, 2, n), torch.linspace(x.sum(), 5, 4), torch.logspace(0, 1, n, base=2)
        return (
            counted,
            spaced,
            torch.linspace(0, 20.7, n, dtype=torch.int64),
            torch.arange(n, dtype=torch.uint8),
        )

    support.round_trip(model, of_lengths(5, 0, 1, 2, 3, 12), ROWS)


def test_a_long_fractional_range_does_not_drift():
    inputs = [(torch.zeros(()),)]
    support.round_trip(lambda x: x + torch.arange(0, 1000, 0.01), inputs, atol=0, rtol=2e-7)


def test_cat_skips_empty_vectors_and_promotes():
    def model(x):
        empty = torch.empty(0, dtype=torch.float64)
        return (
            torch.cat([empty, x, x > 0], 1),
            torch.cat([empty, empty], 3),
            torch.stack([x.long(), x.half()]),
        )

    support.round_trip(model, of_lengths(3, 0), ROWS)


def test_chunks_that_are_returned_are_held_to_their_number():
    graph = support.round_trip(
        lambda x: (x.chunk(3), torch.hstack(x.T.chunk(2, 1))), of_lengths(6, 5, 9, 0), ROWS
    )
    with pytest.raises(Exception, match="all 3 pieces"):
        graph(torch.randn(4, 2))
