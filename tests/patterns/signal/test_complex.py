"""Operators on complex tensors."""

import math

import pytest
import torch
from support import export, round_trip
from torch.nn import functional as F

from exportsafe.errors import ExportError

ROWS = {0: "rows"}


def noise(*shape, seed=0, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def test_arithmetic_promotes_as_torch_does():
    def model(z, w, x):
        wide = x.double()
        return [
            *(z + w, z - x, 2 - z, x + 1j, torch.add(z, w, alpha=2j), z * w, x * 1j, x.long() * z),
            *(z * wide, z * wide[0, 0], x * z[0, 0].to(torch.complex128), z * x.shape[0]),
            *(z / w, z / x, 3 / z, x / 2j, -z, z.conj() * w, z.sgn(), z.abs(), z.angle(), x.angle()),
            *(z**2, z**-1, z**1.7, 2**z, z**w, x.abs() ** 1j, torch.lerp(z, w, 0.3), torch.polar(x, x[:1])),
            *(z == w, z != z.conj(), torch.complex(x, x[0]), (z * (x > 0)).angle()),
        ]

    inputs = [(noise(n, 3), noise(3, seed=1), noise(n, 3, dtype=torch.float32)) for n in (4, 1)]
    round_trip(model, inputs, (ROWS, None, ROWS))


def test_extreme_magnitudes():
    z = torch.tensor([1e30 + 1e30j, 1e-30 - 2e-30j, 0, 3j, -2])
    round_trip(lambda z: (z.abs(), z.sgn(), (z + z) / z, (1 + 1j) / z, z.sqrt(), z.log()), [(z,)], atol=0)
    z = torch.tensor([complex(math.inf, 1), complex(1, math.nan), 0, 1j])
    round_trip(
        lambda z: (z.isnan(), z.isinf(), z.isfinite(), z.abs(), z.real.angle(), z.any(), z.all()), [(z,)]
    )


def test_functions_on_both_sides_of_their_branch_cuts():
    names = "exp expm1 exp2 log log2 log10 log1p sqrt rsqrt sigmoid sin cos tan sinh cosh tanh"
    names += " asin acos atan asinh acosh atanh"
    size = torch.tensor([-2.5, -0.5, 0.5, 2.5], dtype=torch.float64)
    zero = torch.zeros_like(size)
    cuts = [torch.complex(*parts) for s in (zero, -zero) for parts in ((size, s), (s, size))]
    z = torch.cat([*cuts, *(noise(8, dtype=torch.complex128) * scale for scale in (1e-3, 1, 20))])
    round_trip(lambda z: [getattr(torch, name)(z) for name in names.split()], [(z,)], atol=1e-14, rtol=1e-11)


def test_moving_and_summing():
    def model(z, x, index):
        written = z.clone()
        written[:, 1:3] *= 2j
        written[index] = 1 - 1j
        written.imag[0] = x[0]
        written.diagonal().add_(1)
        return [
            *(
                written,
                torch.cat([z, x], -1),
                torch.stack([z, z.conj()], -1),
                z.flip(-1),
                z.roll(1, -1),
                z.mH,
            ),
            *(z[:, index], z[x > 0], z.gather(-1, index[None]), z.repeat(2, 2), z.unfold(-1, 2, 1), z.tril()),
            *(torch.where(x > 0, z, 1j), z.masked_fill(x > 0, 2), F.pad(z, (1, 2), value=3.0)),
            *(F.pad(z, (2, 1), "reflect"), z.sum(), z.mean(-1, keepdim=True), z.cumsum(-1), z.prod(-1)),
            *(x.sum(0, dtype=torch.complex128), z.var(-1), z.std(), z.norm(dim=-1), *z.chunk(2, -1)),
        ]

    inputs = [(noise(n, 4), noise(n, 4, dtype=torch.float32), torch.tensor([1, 0])) for n in (3, 6)]
    round_trip(model, inputs, (ROWS, ROWS, None))


def test_products_and_linear_algebra():
    def model(z, w):
        square = w @ w.mH + torch.eye(3, dtype=w.dtype)
        return [
            *(z @ w, F.linear(z, w, w[0]), torch.vdot(w[0], w[1]), torch.addmm(w, w, w, beta=2j, alpha=3)),
            torch.einsum("bij,jk,kl->bl", z, w, w),
            F.conv1d(z, w[..., None], w[0]),
            *(torch.linalg.inv(square), torch.linalg.solve(square, z), torch.linalg.solve(square, w[0])),
            *(torch.linalg.cholesky(square), torch.linalg.pinv(w[:2])),
            *(torch.linalg.eigvalsh(z), torch.linalg.eigvalsh(w, "U"), torch.linalg.svdvals(z[:, :2])),
        ]

    round_trip(model, [(noise(n, 3, 3), noise(3, 3, seed=1)) for n in (2, 5)], (ROWS, None), atol=1e-4)


def test_complex_noise_has_unit_variance():
    z = noise(20000)
    (pairs,) = export(torch.randn_like, (z,))(z)
    assert pairs.var(0) == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize("function", [lambda z: z.logcumsumexp(0), torch.linalg.ldl_factor])
def test_a_rule_for_real_tensors_never_takes_complex_ones(function):
    with pytest.raises(ExportError, match="has no ONNX form"):
        export(function, (noise(3, 3),))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_magnitude_and_power_at_the_ends_of_the_range(dtype):
    def model(z):
        return z.abs(), z.abs() ** 2, z.abs().square(), z.abs() ** 3

    inf, nan, ordinary = torch.inf, torch.nan, torch.randn(50, dtype=dtype)
    edges = [(0, 0), (3e-30, 4e-30), (1e-42, 0), (1, 1e-30), (3e25, 4e25), (inf, nan), (nan, 1), (1, -inf)]
    inputs = [(ordinary,), (ordinary[:0],)]
    inputs += [(torch.cat([ordinary, torch.tensor([complex(*edge)], dtype=dtype)]),) for edge in edges]
    assert "If" in round_trip(model, inputs, ({0: "n"},), atol=0, rtol=1e-6).operators


def test_power_is_of_the_values_at_the_time():
    def model(z):
        z = z.clone()
        size, shifted = z.abs(), z.abs()
        z.mul_(2)
        shifted[0] += 1
        return size**2, shifted**2

    round_trip(model, [(torch.randn(5000, dtype=torch.complex64),)])
