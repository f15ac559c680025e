"""Run-time checks cost no copy of an output, and still stop the graph before what they guard."""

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
