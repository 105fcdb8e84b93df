"""Fits the polynomials of `_compiler/elementary`, and writes its `coefficients.py`.

    python scripts/fit_coefficients.py

Each polynomial is the shortest whose greatest weighted error is within its tolerance. Its
coefficients are rounded to the type one at a time, and the rest are fitted again to make up for it.
"""

import textwrap
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf
from scipy.optimize import linprog

mp.prec = 240
TARGET = Path(__file__).parents[1] / "src/lanewise/_compiler/elementary/coefficients.py"
POINTS = 400
# Rounding a later coefficient moves the polynomial too little to matter.
REFITTED = 6


class Fit(NamedTuple):
    """`weight(u)` turns an error of the polynomial into the relative error of the whole function.

    `tolerance` is in units of 2**-24 or 2**-53. `high` may be a pair, with one for each type.
    """

    function: Callable
    low: float
    high: float | tuple[float, float]
    weight: Callable
    tolerance: float


def odd(function, reach, tolerance, slope=1):
    """For function(x) = slope x + x**3 P(x**2)."""
    high = tuple(x**2 for x in reach) if isinstance(reach, tuple) else reach**2
    return Fit(
        lambda z: (function(mp.sqrt(z)) - slope * mp.sqrt(z)) / z**1.5,
        0,
        high,
        lambda z: z**1.5 / function(mp.sqrt(z)),
        tolerance,
    )


def even(function, reach, tolerance):
    """For function(x) = 1 + x**2 P(x**2)."""
    high = tuple(x**2 for x in reach) if isinstance(reach, tuple) else reach**2
    return Fit(
        lambda z: (function(mp.sqrt(z)) - 1) / z,
        0,
        high,
        lambda z: z / function(mp.sqrt(z)),
        tolerance,
    )


def erfc_exponent(t):
    x = 2 * (1 + t) / (1 - t)
    return mp.log((x + 2) * mp.erfc(x)) + x * x + t / 2


def stirling(square):
    z = 1 / mp.sqrt(square)
    return z * (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)


def near_root(root):
    def slope(t):
        return mp.loggamma(root + t) / t

    return Fit(slope, -1 / 8, 1 / 8, lambda t: 1 / slope(t), 0.1)


# The nearest multiple of pi / 2 is found in the type's own precision, so it may be a little off.
QUADRANT = 0.81, 0.786
HALF_LN2, LOG_REACH = 0.3467, 0.17158
FITS = {
    "EXP": Fit(
        lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, lambda r: r**2 / mp.exp(r), 0.06
    ),
    "EXPM1": Fit(
        lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, lambda r: r**2 / mp.expm1(r), 0.25
    ),
    "EXP2": Fit(lambda r: (2**r - 1) / r, -0.5, 0.5, lambda r: r / 2**r, 0.1),
    "SINH": odd(mp.sinh, HALF_LN2, 0.3),
    "COSH": even(mp.cosh, HALF_LN2, 0.05),
    "TANH": odd(mp.tanh, HALF_LN2 / 2, 0.1),
    "LOG": odd(lambda s: 2 * mp.atanh(s), LOG_REACH, 0.05, slope=2),
    "LONG_LOG": Fit(
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        0,
        LOG_REACH**2,
        lambda z: z**2 / 2,
        2e-4,
    ),
    "SIN": odd(mp.sin, QUADRANT, 0.1),
    "COS": even(mp.cos, QUADRANT, 0.1),
    "TAN": odd(mp.tan, QUADRANT, 0.1),
    "ASIN": odd(mp.asin, 0.5, 0.15),
    "ATAN": odd(mp.atan, 0.5, 0.15),
    "INVERSE_CBRT": Fit(lambda m: 1 / mp.cbrt(1 + m), -0.293, 0.415, lambda m: 1, 4e-5),
    "ERF": Fit(
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        0,
        1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0.15,
    ),
    "ERF_TAIL": Fit(
        lambda d: mp.erfc(1 + d) ** 0.25,
        0,
        (3, 5),
        lambda d: 4 * mp.erfc(1 + d) ** 0.75 + 1e-11,
        0.2,
    ),
    "ERFC": Fit(erfc_exponent, -1, (0.675, 0.864), lambda t: 1, 0.2),
    "STIRLING": Fit(stirling, 0, 1 / 64, mp.sqrt, 1e-3),
    "SIN_PI": even(lambda r: mp.sinpi(r) / (mp.pi * r * (1 - r * r)), 0.5, 0.02),
    "LGAMMA_NEAR_1": near_root(1),
    "LGAMMA_NEAR_2": near_root(2),
}
# Their tolerance is absolute, since Newton's method follows.
ESTIMATES = {"INVERSE_CBRT"}
CONSTANTS = {
    "LN2": (mp.log(2), 2),
    "HALF_PI": (mp.pi / 2, 3),
    "TWO_THIRDS": (mpf(2) / 3, 2),
    "STIRLING_OFFSET": ((mp.log(2 * mp.pi) - 1) / 2, 2),
}


def rounded(number, bits):
    with mp.workprec(bits):
        return +number


def parts(number, *widths, down=False):
    """Numbers of these many bits, whose sum is closest to it. With `down`, all are positive."""
    found = []
    for bits in widths:
        found.append(mp.fadd(number, -sum(found), prec=bits, rounding="f" if down else "n"))
    return found


class Problem:
    def __init__(self, fit, bits):
        low, high = fit.low, fit.high[bits > 24] if isinstance(fit.high, tuple) else fit.high
        self.nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
        self.middle, self.radius = mpf(low + high) / 2, mpf(high - low) / 2
        self.points = [self.middle + self.radius * node for node in self.nodes]
        self.wanted = [fit.function(u) for u in self.points]
        self.weights = np.array([abs(float(fit.weight(u))) for u in self.points])

    def errors(self, coefficients):
        pairs = zip(self.points, self.wanted, strict=True)
        return self.weights * [float(y - mp.polyval(coefficients[::-1], u)) for u, y in pairs]

    def improve(self, coefficients, fixed=0):
        """Correct all but the first `fixed`, by a linear program in a well-conditioned basis."""
        count, errors = len(coefficients) - fixed, self.errors(coefficients)
        size = abs(errors).max()
        factors = self.weights * np.array(self.points, float) ** fixed
        basis, triangle = np.linalg.qr(
            factors[:, None] * np.polynomial.chebyshev.chebvander(self.nodes, count - 1)
        )
        ones = np.ones((POINTS, 1))
        solution = linprog(
            [0] * count + [1],
            np.block([[basis, -ones], [-basis, -ones]]),
            np.concatenate([errors, -errors]) / size,
            bounds=(None, None),
        )
        series = [mpf(c) for c in np.linalg.solve(triangle, solution.x[:-1] * size)]
        inner = np.polynomial.Polynomial([-self.middle / self.radius, 1 / self.radius])
        change = np.polynomial.Polynomial(np.polynomial.chebyshev.cheb2poly(series))(inner).coef
        free = [a + b for a, b in zip_longest(coefficients[fixed:], change, fillvalue=0)]
        return coefficients[:fixed] + free


def fitted(name, bits):
    """The coefficients, and their error in units of 2**-bits."""
    fit, coefficients = FITS[name], [mpf(0)]
    problem, tolerance = Problem(fit, bits), fit.tolerance * (1 if name in ESTIMATES else 2**-bits)
    while abs(problem.errors(coefficients)).max() > tolerance:
        coefficients = problem.improve([*coefficients, mpf(0)])
    for k in range(len(coefficients)):
        coefficients[k] = rounded(coefficients[k], bits)
        if k < min(REFITTED, len(coefficients) - 1):
            coefficients = problem.improve(coefficients, k + 1)
    return coefficients, abs(problem.errors(coefficients)).max() * 2**bits


def assignment(name, single, double):
    lines = [f"{name} = ("]
    for numbers in (single, double):
        text = f"({', '.join(str(float(x)) for x in numbers)}),"
        lines += textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 5)
    return "\n".join([*lines, ")"])


def main():
    lines = [
        '"""Written by scripts/fit_coefficients.py. Each is a pair: float32, then float64."""',
        "\n# fmt: off",
        "# Constants, as sums. The first parts of the first two, times any exponent, are exact.",
    ]
    # An infinite exponent times these parts must give infinities of one sign.
    for name, number in (("SHORT_LN2", mp.log(2)), ("LOG10_2", mp.log10(2))):
        single, double = parts(number, 16, 24, down=True), parts(number, 42, 53, down=True)
        lines.append(assignment(name, single, double))
    for name, (number, count) in CONSTANTS.items():
        lines.append(assignment(name, parts(number, *[24] * count), parts(number, *[53] * count)))
    lines.append("\n# Polynomials, with the constant term first.")
    for name in FITS:
        (single, error), (double, other) = fitted(name, 24), fitted(name, 53)
        print(f"{name}: {len(single)} and {len(double)} terms, errors {error:.2g} and {other:.2g}")
        lines.append(assignment(name, single, double))
    lines.append(
        "\n# The Taylor series of 1 / gamma(1 + x), as the high and low parts of float64 sums."
    )
    series = [parts(c, 53, 53) for c in mp.taylor(mp.rgamma, 1, 31)]
    lines.append(assignment("INVERSE_GAMMA", *zip(*series, strict=True)))
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
