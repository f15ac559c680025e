"""Rewrites for speed change no answer, and run-time checks still stop the graph before what they guard."""

import numpy as np
import pytest
import support
import torch

ROWS = ({0: "rows"}, {0: "picks"})


def last_operator(graph):
    return next(n.op_type for n in graph.proto.graph.node if graph.proto.graph.output[0].name in n.output)


def test_check_is_tied_to_an_operand_and_runs_first():
    def pick(x, index):
        assert index.max() < x.shape[0], "no such row"
        return x.exp().index_select(0, index * 1).neg()

    inputs = [(torch.randn(rows, 64), torch.randint(rows, (picks,))) for rows, picks in [(5, 3), (2, 9)]]
    graph = support.round_trip(pick, inputs, ROWS)
    assert last_operator(graph) == "Neg"
    with pytest.raises(Exception, match="no such row"):
        graph(torch.randn(5, 64), torch.tensor([7]))


def test_check_on_the_output_itself_stays_behind_it():
    def logarithm(x):
        y = x.log()
        assert not y.isnan().any(), "out of the domain"
        return y

    graph = support.round_trip(logarithm, [(torch.rand(100, 64),)])
    with pytest.raises(Exception, match="out of the domain"):
        graph(-torch.ones(100, 64))


def test_weights_are_not_tied():
    weight = torch.randn(64, 64)

    def project(x):
        assert x.shape[0] != 3, "three rows"
        return x @ weight

    graph = support.round_trip(project, [(torch.rand(n, 64),) for n in (2, 0, 1)], ROWS[:1], atol=1e-4)
    assert last_operator(graph) == "MatMul"
    assert graph.proto.graph.node[-1].input[1] in {tensor.name for tensor in graph.proto.graph.initializer}
    with pytest.raises(Exception, match="three rows"):
        graph(torch.rand(3, 64))


def test_zeroing_under_a_mask_keeps_the_sign_of_every_zero():
    def zero(x, mask):
        x = x.clone()
        x[mask] = 0
        return x

    x = torch.tensor([0.0, -0.0, 1.5, -1.5, 1e-42, -1e-42] * 2).repeat(4000, 1)
    mask = (torch.arange(12) < 6).repeat(4000, 1)
    graph = support.export(zero, (x, mask))
    assert "If" in graph.operators
    for values in (x, x.index_fill(0, torch.tensor(0), torch.inf)):
        np.testing.assert_array_equal(
            graph(values, mask)[0].view(np.int32), zero(values, mask).view(torch.int32)
        )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_steps_of_a_scan_keep_their_axis(axis):
    def scan(x, gain):
        state, states = x.select(axis, 0), []
        for step in range(x.shape[axis]):
            state = torch.maximum(state * 0.5, x.select(axis, step)).tanh()
            states.append(state)
        scaled = [x.select(axis, step) * gain for step in (0, -1)]
        return torch.stack(states, axis), state.sum(), torch.stack(scaled, axis)

    graph = support.round_trip(scan, [(torch.randn(6, 6, 6), torch.randn(6)) for _ in range(2)])
    assert graph.operators.count("Unsqueeze") <= 2


def test_first_masked_rows_at_any_length_and_density():
    def first(x, mask):
        rows = x[mask][:10]
        return torch.zeros(10, 2).index_copy(0, torch.arange(rows.shape[0]), rows)

    sizes = [(50, 0.5), (0, 1), (5, 1), (9000, 0.9), (9000, 0.01), (9000, 0)]
    inputs = [(torch.randn(rows, 2), torch.rand(rows) < share) for rows, share in sizes]
    assert "If" in support.round_trip(first, inputs, ROWS[:1] * 2).operators


def test_a_dropped_axis_of_a_smaller_operand_is_not_restored():
    def model(x, weights):
        return torch.stack([x * weights[0], x + weights[1]])

    support.round_trip(model, [(torch.rand(1, 3), torch.rand(2, 3))])
