from torch import Tensor

from exportsafe.patterns.linalg._shared import bands, householder, jacobi, stacks, tridiagonal
from exportsafe.rules import Pattern, check, cond, note

PATTERN = Pattern(
    "eigenvalues",
    title="eigh and eigvalsh",
    cause="ONNX has no eigendecomposition.",
    cure="Rotations in a Loop that stops on convergence. Eigenvectors are unique only up to sign. "
    "Up to 25 of them are found by LAPACK's own steps, which usually gives the signs of torch's CPU "
    "build with MKL; nothing should depend on that.",
)


def _symmetric(a: Tensor, triangle: str) -> Tensor:
    check(triangle.upper() in ("L", "U"), f"Expected UPLO argument to be 'L' or 'U', but got {triangle}")
    return stacks.mirrored(stacks.stacked(a, square=True), triangle.upper() == "U")


@PATTERN.rewrites("linalg_eigvalsh")
def eigvalsh(a: Tensor, triangle: str) -> Tensor:
    return stacks.like(jacobi.eigenpairs(_symmetric(a, triangle), a.dtype)[0], a)


def _hermitian(a: Tensor, stack: Tensor, triangle: str) -> tuple[Tensor, Tensor]:
    """Reflections leave a real tridiagonal matrix. For an upper triangle, LAPACK starts at the far end."""
    axes = [1, 2] if triangle.upper() == "U" else []
    band, basis = (x.flip(axes) for x in householder.hessenberg(stack.flip(axes)))
    values, vectors = eigh(band.real, triangle)
    return stacks.like(values, a), stacks.like(basis @ vectors.to(basis.dtype), a)


@PATTERN.rewrites("linalg_eigh", takes_complex=True)
def eigh(a: Tensor, triangle: str) -> tuple[Tensor, Tensor]:
    note("unstable", "eigh")
    stack = _symmetric(a, triangle)
    if a.is_complex():
        return _hermitian(a, stack, triangle)
    values, vectors = cond(
        bands.follows_lapack(stack.shape[1]),
        lambda: tridiagonal.eigenpairs(stack, triangle.upper() == "U", a.dtype),
        lambda: jacobi.eigenpairs(stack, a.dtype),
    )
    values, vectors = values.reshape(stack.shape[:2]), vectors.reshape(stack.shape)
    return stacks.like(values, a), stacks.like(vectors.mT, a)
