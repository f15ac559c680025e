"""Linear algebra with run-time batch and matrix sizes, on matrices that need pivoting or lack rank."""

import numpy as np
import pytest
import support
import torch
from torch import linalg

SQUARE = {0: "batch", 1: "n", 2: "n"}
ANY = {0: "batch", 1: "m", 2: "n"}
SQUARES = [(2, 5), (1, 1), (3, 2), (1, 12), (0, 3), (2, 0)]
SHAPES = [(2, 5, 3), (2, 3, 6), (1, 4, 4), (1, 1, 3), (3, 2, 1), (0, 2, 3), (2, 0, 3), (2, 3, 0)]
TIGHT = {"atol": 1e-10, "rtol": 1e-9}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def needs_pivots(batch, n):
    return (normal(batch, n, n) + 4 * torch.eye(n).flip(0)) * (1 - torch.eye(n) * (n > 1))


def test_solves_and_determinants():
    def model(a, b):
        return (
            (
                linalg.inv(a),
                linalg.solve(a, b),
                linalg.solve(a, b[..., 0]),
                linalg.solve_ex(a, b.mT, left=False),
            ),
            linalg.solve(a, torch.stack([b, 2 * b])),
            linalg.solve(a, torch.stack([b, 2 * b]).mT, left=False),
            (linalg.det(a), linalg.slogdet(a), a.logdet(), linalg.matrix_power(a, -2)),
            linalg.solve_triangular(a.flip(1), b, upper=True),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        )

    inputs = [(needs_pivots(batch, n), normal(batch, n, 2)) for batch, n in SQUARES]
    graph = support.round_trip(model, inputs, (SQUARE, {0: "batch", 1: "n"}), **TIGHT)
    with pytest.raises(Exception, match="singular"):
        graph(torch.ones(1, 3, 3).double(), normal(1, 3, 2))


@pytest.mark.parametrize("n", [3, 4])
def test_small_matrices_in_closed_form(n):
    def model(a):
        inverse, info = linalg.inv_ex(a)
        factor, failed = linalg.cholesky_ex(a.flip(1) - 2 * torch.eye(n))
        solved = linalg.solve_ex(a, a[..., :2] + 1).result.where(info[:, None, None] == 0, 0)
        return solved, inverse.where(info[:, None, None] == 0, 0), info, a.det(), a.slogdet(), failed, factor

    regular = (normal(20, n, n) / 3 + 5 * torch.eye(n).flip(0)).float()
    mixed = torch.cat([regular[:2], torch.ones(1, n, n), torch.zeros(1, n, n)])
    support.round_trip(model, [(regular,), (mixed,), (regular[:0],)], ({0: "batch"},), atol=1e-4, rtol=1e-3)


def test_scale_does_not_matter():
    def model(a):
        return linalg.inv(a), a.logdet(), linalg.qr(a), linalg.svdvals(a), linalg.eigvalsh(a), linalg.pinv(a)

    a = normal(3, 3) + 4 * torch.eye(3)
    support.round_trip(model, [(a * scale,) for scale in (1, 1e200, 1e-200)], atol=0, rtol=1e-9)


def test_cholesky():
    def model(a, b):
        lower, upper = linalg.cholesky(a.tril()), linalg.cholesky(a.triu(), upper=True)
        info = linalg.cholesky_ex(a - 3).info
        return lower, upper, info, b.cholesky_solve(lower), upper.cholesky_inverse(upper=True)

    roots = [normal(batch, n, n) for batch, n in SQUARES]
    inputs = [(x @ x.mT + torch.eye(x.shape[1]), normal(x.shape[1], 2)) for x in roots]
    graph = support.round_trip(model, inputs, (SQUARE, {0: "n"}), **TIGHT)
    with pytest.raises(Exception, match="not positive-definite"):
        graph(-inputs[0][0], inputs[0][1])


def test_lu_and_qr_follow_lapack():
    def model(a):
        packed, tau = a.geqrf()
        return (
            (linalg.lu(a), linalg.lu_factor_ex(a), packed, tau),
            [linalg.qr(a, mode) for mode in ("reduced", "complete")],
            (torch.ormqr(packed, tau, a, transpose=True), torch.ormqr(packed, tau, a.mT, left=False)),
        )

    special = [
        torch.eye(3)[None].double(),
        torch.zeros(1, 3, 2).double(),
        torch.eye(4).flip(0)[None].double(),
    ]
    support.round_trip(
        model, [(a,) for a in [*(normal(*shape) for shape in SHAPES), *special]], (ANY,), **TIGHT
    )


def test_lu_solve():
    def model(a, b):
        factors = linalg.lu_factor(a)
        flags = [(True, False), (False, False), (False, True)]
        return [linalg.lu_solve(*factors, b, left=x, adjoint=y) for x, y in flags]

    inputs = [(needs_pivots(batch, n), normal(n, n)) for batch, n in SQUARES]
    support.round_trip(model, inputs, (SQUARE, {0: "n", 1: "n"}), **TIGHT)


def test_least_squares_with_and_without_full_rank():
    def model(a, b):
        return (
            (linalg.pinv(a, atol=0.9), linalg.matrix_rank(a)),
            linalg.lstsq(a, b, driver="gelsd")[::2],
        )

    matrices = [normal(*shape) for shape in SHAPES[:-2]]
    matrices += [torch.ones(1, 5, 4).double(), torch.zeros(1, 2, 3).double(), normal(1, 9, 2).repeat(1, 1, 4)]
    inputs = [(a, normal(*a.shape[:2], 2)) for a in matrices]
    support.round_trip(model, inputs, (ANY, {0: "batch", 1: "m"}), **TIGHT)


def test_residuals_are_given_only_at_full_rank():
    inputs = [(normal(5, 2), normal(5)), (torch.ones(4, 2).double(), normal(4)), (normal(1, 2), normal(1))]
    support.round_trip(lambda a, b: linalg.lstsq(a, b, driver="gelss"), inputs, ({0: "m"}, {0: "m"}), **TIGHT)


def test_norms_and_matrix_functions():
    def model(a):
        return (
            [linalg.matrix_norm(a, order) for order in ("fro", "nuc", 1, -torch.inf)],
            (linalg.norm(a, -2, (2, 1), keepdim=True), linalg.cond(a), linalg.cond(a, 1)),
            (
                a.matrix_exp(),
                linalg.matrix_power(a, 5),
                linalg.matrix_power(a, 0),
                torch.vander(a[0, 0]),
            ),
        )

    inputs = [
        (normal(2, 4, 4),),
        (normal(3, 2, 2) * torch.tensor([0.01, 1, 20]).view(3, 1, 1),),
        (normal(1, 1, 1),),
    ]
    support.round_trip(model, inputs, (SQUARE,), **TIGHT)


def test_ldl_of_indefinite_matrices():
    def model(a, b):
        packed, pivots = linalg.ldl_factor(a)
        return packed, pivots, linalg.ldl_solve(packed, pivots, b)

    inputs = [(needs_pivots(batch, n), normal(batch, n, 2)) for batch, n in [(20, 6), *SQUARES]]
    support.round_trip(model, inputs, (SQUARE, {0: "batch", 1: "n"}), **TIGHT)


def assert_orthonormal(columns, atol):
    gram = columns.swapaxes(1, 2) @ columns
    np.testing.assert_allclose(gram, np.broadcast_to(np.eye(gram.shape[1]), gram.shape), atol=atol)


def assert_same_signs(graph, model, dtype, shapes):
    """Rounding decides the signs of a few matrices, and other LAPACK builds have other conventions."""
    for shape in shapes if torch.backends.mkl.is_available() else ():
        a = normal(100, *shape).to(dtype)
        close = [
            np.isclose(x, y, atol=1e-3).reshape(100, -1).all(1)
            for x, y in zip(graph(a), model(a), strict=True)
        ]
        assert np.all(close, 0).sum() >= 90, shape


def degenerate(n):
    graded = normal(n, n) * torch.logspace(0, -12, n)
    blocks = torch.block_diag(normal(2, 2), normal(n - 2, n - 2))
    return torch.stack(
        [torch.eye(n), torch.zeros(n, n), torch.ones(n, n), torch.eye(n).roll(1, 0), graded, blocks]
    )


def test_svd_reconstructs():
    dtype, full, atol = torch.float32, True, 3e-5
    matrices = [*(normal(*shape) for shape in SHAPES), degenerate(5), degenerate(6)[:, :3], normal(1, 27, 30)]
    matrices = [a.to(dtype) for a in [*matrices, degenerate(27)[..., :26]]]
    graph = support.export(lambda a: linalg.svd(a, full), (matrices[0],), (ANY,))
    for a in matrices:
        (u, s, vh), want = graph(a), linalg.svd(a, full)
        assert [x.shape for x in (u, s, vh)] == [x.shape for x in want]
        np.testing.assert_allclose(s, want.S, atol=atol)
        np.testing.assert_allclose(u[..., : s.shape[1]] * s[:, None] @ vh[:, : s.shape[1]], a, atol=atol)
        assert_orthonormal(u, atol)
        assert_orthonormal(vh.swapaxes(1, 2), atol)
    assert_same_signs(graph, lambda a: linalg.svd(a, full), dtype, [(3, 3), (5, 3), (3, 5), (5, 4)])
    with pytest.raises(Exception, match="non-finite"):
        graph(matrices[0] * torch.nan)


def test_eigh_reconstructs():
    dtype, triangle, atol = torch.float64, "U", 1e-12
    matrices = [a.to(dtype) for a in [*(normal(b, n, n) for b, n in SQUARES), degenerate(5), degenerate(26)]]
    graph = support.export(lambda a: linalg.eigh(a, triangle), (matrices[0],), (SQUARE,))
    for a in matrices:
        values, vectors = graph(a)
        half = a.triu().mT
        np.testing.assert_allclose(values, linalg.eigvalsh(a, triangle), atol=atol)
        np.testing.assert_allclose(
            vectors * values[:, None] @ vectors.swapaxes(1, 2), half + half.tril(-1).mT, atol=atol
        )
        assert_orthonormal(vectors, atol)
    assert_same_signs(graph, lambda a: linalg.eigh(a, triangle), dtype, [(2, 2), (5, 5)])


def test_verification_accepts_either_sign():
    graph = support.export(linalg.eigh, (normal(26, 26),), verify=True)
    assert "eigenvalues" in graph.applied
