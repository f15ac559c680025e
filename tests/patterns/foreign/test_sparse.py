"""Sparse weights and sparse matrices built in forward."""

import pytest
import torch
from support import export, round_trip

from exportsafe import ExportError


class Graph(torch.nn.Module):
    def __init__(self):
        super().__init__()
        repeated = torch.sparse_coo_tensor([[0, 2, 0], [1, 2, 1]], [1.0, -2.0, 3.0], (3, 3))
        self.register_buffer("coo", repeated)
        self.csr = torch.eye(3).flip(0).to_sparse_csr()

    def forward(self, x, edges):
        built = torch.sparse_coo_tensor(edges, x[0, 0].expand(edges.shape[1]), (3, 3)).coalesce()
        merged = self.coo.coalesce()
        return (
            torch.sparse.mm(self.coo, x),
            torch.sparse.addmm(x, self.coo.t(), x, beta=0.5, alpha=2),
            self.csr @ x,
            torch.spmm(self.coo * 2, x),
            torch.sparse.sum(self.coo, 1).to_dense(),
            x[merged.indices()[1]] * merged.values()[:, None],
            torch.sparse.mm(built, x),
            torch.mm(x.relu().to_sparse(), x.T),
        )


def test_sparse_operators():
    inputs = [(torch.randn(3, n), torch.randint(3, (2, 2 * n))) for n in (2, 6, 1)]
    assert "sparse-matrix" in round_trip(Graph(), inputs, ({1: "n"}, {1: "edges"})).applied


@pytest.mark.parametrize(
    "run", [lambda x: x.to_sparse().values(), lambda x: torch.sparse.softmax(x.to_sparse(), 1).to_dense()]
)
def test_what_depends_on_the_stored_entries_is_refused(run):
    with pytest.raises(ExportError):
        export(run, (torch.eye(3),))
