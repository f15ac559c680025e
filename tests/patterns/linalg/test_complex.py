import pytest
import support
import torch

linalg = torch.linalg
pytestmark = pytest.mark.filterwarnings("ignore:torch does not define the order")


def matrices(*shape):
    return torch.randn(shape, dtype=torch.complex128)


def test_elimination():
    def model(a, b):
        factors, pivots = linalg.lu_factor(a)
        return (
            linalg.det(a),
            linalg.slogdet(a),
            a.logdet(),
            linalg.inv_ex(a),
            linalg.solve_ex(a[0], b),
            torch.lu_unpack(factors, pivots),
            linalg.lu_solve(factors, pivots, b, adjoint=True),
            linalg.lu_solve(factors, pivots, b.mT, left=False),
            linalg.solve_triangular(a, b, upper=True),
        )

    support.round_trip(model, [(matrices(2, 4, 4), matrices(2, 4, 2))], atol=1e-11, rtol=1e-11)


def test_cholesky_reads_one_triangle():
    def model(a, b):
        a = a @ a.mH + torch.eye(3)
        upper, info = linalg.cholesky_ex(a.triu(), upper=True)
        return upper, info, torch.cholesky_solve(b, upper, upper=True), torch.cholesky_inverse(upper.mH)

    support.round_trip(model, [(matrices(2, 3, 3).cfloat(), matrices(2, 3, 2).cfloat())])


def test_qr_has_the_phases_of_lapack():
    def model(a):
        return linalg.qr(a), torch.ormqr(*torch.geqrf(a), a.mT, left=False, transpose=True)

    support.round_trip(model, [(matrices(2, 4, 3),)], atol=1e-12, rtol=0)


def test_eigh():
    def model(a):
        values, vectors = linalg.eigh(a, "U")
        return values, vectors.abs(), (vectors * values.exp().unsqueeze(-2)) @ vectors.mH

    support.round_trip(model, [(matrices(2, 4, 4),)], atol=1e-11, rtol=1e-11)


def test_svd_and_least_squares():
    def model(a, b):
        u, values, vh = linalg.svd(a.mT, full_matrices=False)
        thin = a[..., :1] @ a[..., :1, :]
        return values, u @ vh, u.abs(), linalg.matrix_rank(thin), linalg.lstsq(a, b, driver="gelsd")

    support.round_trip(model, [(matrices(2, 5, 3), matrices(2, 5, 3))], atol=1e-10, rtol=1e-10)


def hard_matrices(size, dtype):
    one, full = torch.eye(size, dtype=dtype), torch.randn(size, size, dtype=dtype)
    order, scales = torch.randperm(size), torch.logspace(-5, 5, size)
    nilpotent, graded = full.tril(-1)[order][:, order], full * scales / scales[:, None]
    shapes = [one * 0, one, one.roll(1, 0), one + one.roll(1, 0).tril(), full - full.mH, full + full.mH]
    return torch.stack([*shapes, nilpotent, graded, full * 1e-30, full * 1e30])


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.complex128, 1e-13)])
def test_eig(dtype, bound):
    with pytest.warns(UserWarning, match="does not define the order"):
        graph = support.export(linalg.eig, (torch.randn(2, 3, 3, dtype=dtype),), ({0: "b", 1: "n", 2: "n"},))
    for size in (1, 2, 3, 7):
        a = torch.cat([torch.randn(6, size, size, dtype=dtype), hard_matrices(size, dtype)])
        values, vectors = (torch.view_as_complex(torch.from_numpy(x)).cdouble() for x in graph(a))
        expected, a = linalg.eigvals(a).cdouble(), a.cdouble()
        distances = (values[:, :, None] - expected[:, None]).abs()
        allowed = bound * expected.abs().amax(1, keepdim=True)
        assert (distances.amin(1) <= allowed).all() and (distances.amin(2) <= allowed).all()
        residuals = (a @ vectors - vectors * values[:, None]).abs().amax((1, 2))
        assert (residuals <= bound * a.abs().amax((1, 2))).all()
        assert ((vectors.norm(dim=1) - 1).abs() < bound).all()
        largest = vectors[:6].gather(1, vectors[:6].abs().argmax(1, keepdim=True))
        assert not largest.imag.any()
        if not dtype.is_complex:
            first = values.imag > 0
            assert torch.equal(values[first], values[first.roll(1, 1)].conj())
            assert torch.equal(vectors.mT[first], vectors.mT[first.roll(1, 1)].conj())
            assert torch.equal((values[:6].imag == 0).sum(1), (expected[:6].imag == 0).sum(1))
            assert not vectors.mT[values.imag == 0].imag.any()
    small = torch.randn(20, 2, 2, dtype=dtype)  # nothing here is left to rounding
    support.assert_matches(graph, linalg.eig, [(small,)])
    assert [x.shape for x in graph(torch.zeros(2, 0, 0, dtype=dtype))] == [(2, 0, 2), (2, 0, 0, 2)]
    with pytest.raises(Exception, match="infs or NaNs"):
        graph(torch.full((1, 2, 2), torch.nan, dtype=dtype))
