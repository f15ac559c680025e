import pytest
import support
import torch

DYNAMIC = torch.export.Dim.DYNAMIC


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.int16, torch.complex64])
def test_every_axis_at_any_length(dtype):
    def model(x, index):
        n, leading = index.shape[0], torch.arange(index.shape[0])
        sources = [x.flip(0).narrow(dim, 0, n) for dim in range(3)]
        return (
            [x.index_copy(dim, index, sources[dim]) for dim in (0, 1, -1)],
            [x.index_copy(dim, leading, sources[dim]) for dim in (0, 2)],
            torch.full_like(x, 1).index_copy_(1, leading, sources[1]),
            x.index_put((leading,), sources[0]),
            x[0, 0, 0].index_copy(0, torch.tensor(0), x[1, 1, 1]),
        )

    picks = (((3, 4, 5), [2, 0]), ((3, 3, 3), [1, 2, 0]), ((2, 2, 4), []))
    inputs = [
        ((torch.randn(shape) * 2).to(torch.int16).to(dtype), torch.tensor(i).long()) for shape, i in picks
    ]
    graph = support.round_trip(model, inputs, (dict.fromkeys(range(3), DYNAMIC), {0: DYNAMIC}))
    assert "static-scatter" in graph.applied or dtype.is_complex


def test_what_torch_refuses_fails_in_the_graph():
    def model(x, index):
        rows = x[x[:, 0] > 0]
        return x.index_copy(1, index, x[:, :1]), torch.zeros(2, 3).index_copy(
            0, torch.arange(rows.shape[0]), rows
        )

    x = torch.eye(3)
    graph = support.round_trip(model, [(x, torch.tensor([2]))])
    for args in ((x, torch.tensor([3])), (x, torch.tensor([-1])), (x + 1, torch.tensor([0]))):
        for run in (model, graph):
            with pytest.raises(Exception, match=r"bounds|range|more rows than the buffer holds"):
                run(*args)
