"""Rewrites the polynomials behind exportsafe's special functions.

    python tools/fit_special_functions.py

Each smooth part of a function is interpolated at Chebyshev points in 60-digit arithmetic, cut off where
the terms fall below the precision wanted, and stored as powers of a variable that runs from -1 to 1.
"""

import json
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.dps = 60
DESTINATION = Path(__file__).parent.parent / "src/exportsafe/patterns/special/_shared/fits.json"
POINTS = 64
# Where terms are cut off, and the error allowed in float64; both relative to the largest value.
PRECISIONS = {"single": (2e-10, 1e-9), "double": (2e-17, 1e-14)}
HALF = mpf(1) / 2


def erfcx(t):
    x = 4 / t - 4
    return (x + HALF) * mp.exp(x * x) * mp.erfc(x)


def erfinv_ratio(w):
    """erfinv(y) / y, where w = -log(1 - y^2)."""
    y = mp.sqrt(-mp.expm1(-w))
    target = -w - mp.log(1 + y)  # log(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - target, mp.sqrt(w)) / y


def from_ratio(t):
    """The x for which t = 3 / (x + 3)."""
    return 3 / t - 3


def stirling(u):
    x = 1 / mp.sqrt(u)
    return x * (mp.loggamma(x) - (x - HALF) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def hankel(order, part):
    """P + iQ, where J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i (x - (2 order + 1) pi / 4)); Q times x."""

    def function(u):
        x = 1 / mp.sqrt(u)
        value = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * order + 1) * mp.pi / 4 - x)
        return value.imag * x if part else value.real

    return function


def airy_wave(part):
    """The same for Ai(-x) - i Bi(-x), in z = 2/3 x^1.5."""

    def function(u):
        z = 1 / mp.sqrt(u)
        x = (3 * z / 2) ** (mpf(2) / 3)
        value = mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * mp.sqrt(mp.pi * mp.sqrt(x)) * mp.expj(mp.pi / 4 - z)
        return value.imag * z if part else value.real

    return function


def airy_decay(u):
    x = (3 / (2 * u)) ** (mpf(2) / 3)
    return mp.airyai(x) * mp.exp(1 / u) * mp.root(x, 4)


def eta(mu):
    return mp.sign(mu) * mp.sqrt(2 * (mu - mp.log1p(mu)))


def of_root(function):
    return lambda square: function(mp.sqrt(square))


def of_inverse(function):
    return lambda u: function(1 / u)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
# name: (function, low, high)
FITS = {
    "erfcx": (erfcx, 0, 1),
    "erfinv_centre": (erfinv_ratio, 0, 6.25),
    "erfinv_tail": (lambda v: erfinv_ratio(v**-2) * v, 0.0365, 0.4),
    "lgamma": (lambda t: mp.loggamma(x := from_ratio(t)) / ((x - 1) * (x - 2)), 3 / 11, 3 / 4),
    "stirling": (stirling, 0, 1 / 64),
    "digamma": (lambda t: mp.digamma(x := from_ratio(t)) / (x - DIGAMMA_ROOT), 3 / 11, 3 / 4),
    "digamma_far": (
        of_root(of_inverse(lambda x: (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) * x * x)),
        0,
        1 / 64,
    ),
    # The terms of Temme's uniform expansion of the incomplete gamma function, in mu = x / a - 1.
    "temme_eta": (lambda mu: eta(mu) / mu, -0.5, 0.5),
    "temme_0": (lambda mu: 1 / mu - 1 / eta(mu), -0.5, 0.5),
    "temme_1": (lambda mu: eta(mu) ** -3 - mu**-3 - mu**-2 - 1 / (12 * mu), -0.5, 0.5),
    "j0": (of_root(lambda x: mp.besselj(0, x)), 0, 64),
    "j1": (of_root(lambda x: mp.besselj(1, x) / x), 0, 64),
    "y0": (of_root(lambda x: mp.bessely(0, x) - 2 / mp.pi * mp.log(x) * mp.besselj(0, x)), 0, 64),
    "y1": (
        of_root(lambda x: (mp.bessely(1, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(1, x) - 1 / x)) / x),
        0,
        64,
    ),
    "k0": (of_root(lambda x: mp.besselk(0, x) + mp.log(x) * mp.besseli(0, x)), 0, 4),
    "k1": (of_root(lambda x: x * (mp.besselk(1, x) - mp.log(x) * mp.besseli(1, x))), 0, 4),
    "airy": (mp.airyai, -5, 2),
    "airy_decay": (airy_decay, 0, 0.54),
    "airy_p": (airy_wave(0), 0, 0.0181),
    "airy_q": (airy_wave(1), 0, 0.0181),
}
for n in (0, 1):
    FITS[f"p{n}"] = (hankel(n, 0), 0, 1 / 64)
    FITS[f"q{n}"] = (hankel(n, 1), 0, 1 / 64)
    FITS[f"i{n}_far"] = (of_inverse(lambda x, n=n: mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x)), 0, 1 / 8)
    FITS[f"k{n}_far"] = (of_inverse(lambda x, n=n: mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)), 0, 1 / 2)


def fit(name, function, low, high):
    angles = [mp.pi * (k + HALF) / POINTS for k in range(POINTS)]
    nodes = [mp.cos(angle) for angle in angles]
    values = [function(low + (t + 1) / 2 * (mpf(high) - low)) for t in nodes]
    series = [
        mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * (2 if k else 1) / POINTS
        for k in range(POINTS)
    ]
    entry, largest = {"range": [low, high]}, max(map(abs, values))
    for precision, (cut, allowed) in PRECISIONS.items():
        count = 1 + max(k for k, term in enumerate(series) if abs(term) > cut * largest)
        powers = [float(x) for x in np.polynomial.chebyshev.cheb2poly(np.array(series[:count], dtype=object))]
        found = np.polynomial.polynomial.polyval(np.array(nodes, dtype=float), powers)
        error = float(max(abs(mpf(have) - want) for have, want in zip(found, values, strict=True)) / largest)
        print(f"{name:14}{precision:8}{count:3} terms, error {error:.0e}")
        if count > POINTS - 8 or error > allowed:
            raise SystemExit(f"{name} is not smooth enough on its range")
        entry[precision] = powers
    return entry


def main():
    rows = [f"{json.dumps(name)}: {json.dumps(fit(name, *spec))}" for name, spec in FITS.items()]
    DESTINATION.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
