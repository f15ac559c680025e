"""Slices, masks, scatters and views equal eager at the edges."""

import math

import numpy as np
import pytest
import support
import torch
import torch.nn.functional as F

ROWS = {0: "rows"}
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def with_specials(x):
    x.view(-1)[:3] = torch.tensor([math.nan, math.inf, -math.inf])[: x.numel()]
    return x


def test_a_series_of_writes_is_one_concat():
    def running_sum(x):
        out = torch.zeros_like(x)
        for t in range(1, x.shape[1]):
            out[:, t] = out[:, t - 1] + x[:, t]
        return out

    graph = support.round_trip(running_sum, [(torch.randn(2, 9, 3),)])
    assert graph.operators.count("Concat") == 1
    assert not {"ScatterND", "ScatterElements"} & set(graph.operators)


def test_overlapping_writes_and_reads_between_them():
    def model(x):
        x, seen = x.clone(), []
        early = x[:, 2:4]
        for key in (
            slice(1, 3),
            slice(2, 5),
            4,
            slice(2, 5),
            slice(-9, 1),
            slice(4, 2),
            -1,
            slice(None, None, 2),
        ):
            x[:, key] = x[:, key].flip(0) + 1
            x[:, key] *= 2
            seen += [early.clone(), x[:, 3].clone(), x[:, 0:2].clone(), x[1:, 5].clone()]
        return x, seen

    support.round_trip(model, [(torch.randn(n, 6),) for n in (3, 1, 0)], (ROWS,))


def test_arithmetic_on_channels_needs_no_slices():
    def normalise(x):
        x = x.clone()
        x[..., 0] = (x[..., 0] - 3) / 7
        x[..., 2:4] *= x.shape[0]
        x[..., 0] += 0.5
        return x

    inputs = [(with_specials(torch.randn(n, 5)),) for n in (9, 5000, 1, 0)]
    graph = support.round_trip(normalise, inputs, (ROWS,))
    assert not {"Split", "Slice", "ScatterElements"} & set(graph.operators)


def test_channels_that_are_swapped_or_read_before_a_write():
    def model(x):
        swapped, stale = x.clone(), x.clone()
        swapped[..., 0] = swapped[..., 1] * 2
        swapped[..., 1:2] = swapped[..., 0:1].sigmoid() / 3
        before = stale[..., 0] / 2
        stale[..., 0] *= 5
        stale[..., 0] = before
        return swapped, stale

    support.round_trip(model, [(torch.randn(n, 2),) for n in (9, 5000, 0)], (ROWS,))


def test_selection_then_slice():
    inputs = [
        (torch.randn(3, 2, 5), torch.tensor(i), torch.tensor(n)) for i, n in ((1, 2), (-1, 9), (-3, -1))
    ]
    for shapes, failing in ((None, "Gather"), ((ROWS, None, None), "Squeeze")):
        graph = support.round_trip(lambda x, i, n: x[i, :, :n], inputs, shapes)
        assert graph.operators.count("Slice") == 1
        for outside in (3, -4):
            with pytest.raises(Exception, match=failing):
                graph(torch.randn(3, 2, 5), torch.tensor(outside), torch.tensor(1))


def test_masked_writes_keep_nan_and_infinity_where_they_are():
    def model(x, mask):
        out = [x.clone() for _ in range(7)]
        out[0][mask] = 0
        out[1][mask] = -2.5
        out[2][mask] *= 2
        out[3][mask] /= 1e-9
        out[4][x > 0] = x[x > 0].sqrt() + out[4][x > 0]
        out[5][mask] = x[mask].cumsum(0).clamp(-1, 1).sign()
        out[6][mask[:, 0]] = x[:1]
        return *out, x.masked_scatter(mask[:, :1].expand_as(x), x * 3), x.masked_scatter(mask, -x)

    values = [torch.randn(4, 20), with_specials(torch.randn(3, 20)), torch.randn(0, 20)]
    inputs = [(x, torch.rand(x.shape) < share) for x in values for share in (0.5, 0, 1)]
    graph = support.round_trip(model, inputs, (ROWS, ROWS))
    assert not np.signbit(graph(-torch.ones(2, 20), torch.ones(2, 20, dtype=torch.bool))[0]).any()


def test_integer_division_under_a_mask_skips_the_zeros():
    def model(x):
        x = x.clone()
        x[x != 0] = 12 // x[x != 0]
        return x

    support.round_trip(model, [(torch.tensor([3, 0, -5]),)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_every_reduction(dtype):
    def model(x, index, src):
        spread, own = index[:, None].expand_as(src), (index[:, None] + torch.arange(2)) % 4
        return (
            [
                result
                for reduce in REDUCTIONS
                for keep in (True, False)
                for result in (
                    x.scatter_reduce(0, spread, src, reduce, include_self=keep),
                    x.scatter_reduce(0, own, src, reduce, include_self=keep),
                )
            ],
            x.T.index_reduce(1, index, src.T, "amax"),
            x.index_add(0, index, src, alpha=2),
        )

    def numbers(rows, special=False):
        x = torch.randint(-2, 3, (rows, 3)).to(dtype)
        return with_specials(x) if special and dtype.is_floating_point else x

    cases = [(9, False, False), (6, False, True), (6, True, False), (1, False, True), (0, False, False)]
    inputs = [(numbers(4, a), torch.randint(4, (n,)), numbers(n, b)) for n, a, b in cases]
    support.round_trip(model, inputs, (None, ROWS, ROWS), atol=1e-2 if dtype == torch.float16 else 1e-6)


def test_many_repeated_indices_on_several_threads():
    def model(x, index, src):
        return x.index_put((index,), src, accumulate=True), x.index_put((index,), src)

    def sample(index):
        return torch.randn(300, 64).round(), index, with_specials(torch.randn(len(index), 64).round())

    skewed = (torch.rand(6000) ** 8 * 300).long()
    indices = [torch.randint(-300, 300, (6000,)), skewed, torch.full((3000,), 7), skewed[:100]]
    graph = support.export(model, sample(indices[0]), (None, ROWS, ROWS))
    for x, index, src in map(sample, indices):
        added, written = x.numpy().copy(), x.numpy().copy()
        np.add.at(added, index.numpy(), src.numpy())
        written[index.numpy()] = src.numpy()  # torch's own threads would race here
        np.testing.assert_array_equal(graph(x, index, src), [added, written])


def test_expanded_indices_move_rows():
    def model(x, index):
        spread = index[..., None].expand(-1, -1, x.shape[2])
        shared = index[0][None, :, None].repeat(2, 1, 20)
        picked = x.gather(1, spread)
        narrow = x.gather(1, spread[..., :1].expand(-1, -1, 3))
        return (
            picked,
            narrow,
            x.gather(1, shared),
            x.scatter(1, spread, -picked),
            x.scatter_add(1, shared, picked),
        )

    inputs = [(torch.randn(2, n, 20), torch.randint(n, (2, k))) for n, k in ((5, 7), (1, 1), (3, 0))]
    support.round_trip(model, inputs, ({1: "n"}, {1: "k"}))


def test_an_index_out_of_range_fails_and_does_not_spill_into_the_next_row():
    x, rows = torch.randn(3, 2, 4), torch.tensor([0, 1])
    graph = support.round_trip(lambda x, b, t: x[b, :, t], [(x, rows, torch.tensor([3, -4]))])
    with pytest.raises(Exception, match="Gather"):
        graph(x, rows, torch.tensor([4, 0]))


def test_strided_views_and_writes_through_them():
    def model(x, window):
        y = x.clone()
        y[1:].as_strided((2, 2), (1, 12), 1).mul_(2)
        y.diagonal(1).add_(1)
        y.unfold(1, 2, 3).neg_()
        views = x.unfold(1, 4, 2), x.unfold(0, 2, 1), x.T.unfold(0, 5, 5), x.unfold(1, window.item(), 2)
        return y, views, x.T[2:].as_strided((2,), (3,)), x.diagonal(-1), x.tril(window.item() - 3)

    inputs = [(with_specials(torch.randn(n, 12)), torch.tensor(w)) for n, w in ((3, 4), (2, 1), (14, 12))]
    support.round_trip(model, inputs, (ROWS, None))


def test_diagonals_of_any_size():
    def model(x):
        filled = [x.clone().fill_diagonal_(9, wrap) for wrap in (False, True)]
        lower = torch.tril_indices(*x.shape, -1)
        return (
            filled,
            lower,
            x.diag(2),
            x.sum(1).diag(-1),
            x.diagonal_scatter(-x.diagonal()),
            torch.eye(*x.shape),
        )

    support.round_trip(
        model, [(torch.randn(s),) for s in ((3, 4), (7, 2), (1, 1), (0, 2))], ({0: "h", 1: "w"},)
    )


def test_one_hot():
    def model(labels):
        return F.one_hot(labels), F.one_hot(labels, 6).float(), F.one_hot(labels, labels.shape[0] + 5).bool()

    support.round_trip(model, [(torch.randint(5, (n, 2)),) for n in (4, 1)], (ROWS,))


def test_embedding_bag():
    def model(table, ids, offsets):
        options = [{}, {"padding_idx": -1}, {"include_last_offset": True}]
        bags = [
            F.embedding_bag(ids, table, offsets, mode=m, **o) for m in ("sum", "mean", "max") for o in options
        ]
        return bags, F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=ids / 2)

    offsets = [[0, 2, 2, 6], [0, 0, 1], [0, 0]]
    inputs = [(torch.randn(4, 3), torch.randint(4, (o[-1],)), torch.tensor(o)) for o in offsets]
    support.round_trip(model, inputs, (None, {0: "ids"}, {0: "bags"}))


def test_zero_dimensional_tensors():
    def model(x, index):
        scattered = x.scatter(0, index, 3), x.scatter_add(0, index, x), x.index_add(0, index, x)
        filled = x.index_fill(0, index, 2), x.masked_scatter(x > 0, -x), x.put(index, -x)
        return scattered, filled, x.take(index), x.masked_select(x > 0), x.flip(0), x.roll(1), x[x > 0]

    support.round_trip(model, [(torch.tensor(value), torch.tensor(0)) for value in (1.5, -2.0)])


def test_composite_reads_at_any_size():
    def model(x, index):
        taken = (
            x.take_along_dim(index[..., None], 1),
            x[:1, :, 0].take_along_dim(index, -1),
            x.take_along_dim(index),
        )
        return (
            taken,
            torch.combinations(x[0, :, 0], 3),
            torch.combinations(x[0, :, 0], 2, with_replacement=True),
        )

    inputs = [
        (torch.randn(b, n, 20), torch.randint(n, (b, k))) for b, n, k in ((2, 5, 3), (1, 1, 2), (3, 2, 0))
    ]
    support.round_trip(model, inputs, ({0: "b", 1: "n"}, {0: "b", 1: "k"}))


def test_an_expanded_index_that_may_be_narrower_than_the_rows():
    def model(x, index):
        spread = index[:, None].repeat(1, 16)
        picked = x.gather(0, spread)
        return picked, x.scatter(0, spread, -picked), x.scatter_add(0, spread, picked)

    inputs = [(torch.randn(5, width), torch.randint(5, (7,))) for width in (16, 21)]
    support.round_trip(model, inputs, ({1: "width"}, ROWS))


def test_writing_many_rows_of_a_fixed_size():
    x, rows = torch.randn(100, 64), torch.randn(80, 64)
    graph = support.round_trip(lambda x, i, v: x.index_put((i,), v), [(x, torch.randperm(100)[:80], rows)])
    np.testing.assert_array_equal(graph(x, torch.tensor([3, -97] * 40), rows)[0][3], rows[-1])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "prod"])
def test_segment_reduce(reduce):
    def model(x, lengths):
        by_offsets = torch.segment_reduce(x, reduce, offsets=lengths.cumsum(0))
        return torch.segment_reduce(x, reduce, lengths=lengths), by_offsets

    inputs = [(torch.randn(sum(n), 2), torch.tensor(n)) for n in ([1, 2, 3], [4, 0, 2, 1])]
    support.round_trip(model, inputs, ({0: "rows"}, {0: "segments"}))
