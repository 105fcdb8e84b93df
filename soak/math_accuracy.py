"""Measures the error of every inexact `math` function, and prints the table of docs/math.md.

    python -m soak.math_accuracy [--quick] [--no-fma] [function ...]

A float32 function of one argument is tried on every input, in compiled code, against its float64
form. Every function is also sampled against NumPy's long double or against mpmath.
"""

import argparse
import sys
from functools import cache

import mpmath
import numpy as np
from forcing import forcing
from kernel_text import kernel_from
from scipy import special

from lanewise._compiler.primitives import bits_and
from lanewise._devices.cpu.target import Target, host_target

LIMIT = 2.5
UNARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc gamma lgamma cbrt""".split()  # noqa: SIM905
BINARY = ["atan2", "hypot", "pow"]
RANGES = {
    **dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1, 1)),
    **dict.fromkeys(["asin", "atan"], (-np.pi / 2, np.pi / 2)),
    "acos": (0, np.pi),
    "atan2": (-np.pi, np.pi),
    "cosh": (1, np.inf),
    "expm1": (-1, np.inf),
    "erfc": (0, 2),
}
_SPECIAL = {
    "erf": (special.erf, mpmath.erf),
    "erfc": (special.erfc, mpmath.erfc),
    "gamma": (special.gamma, mpmath.gamma),
    "lgamma": (
        lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
        lambda x: mpmath.loggamma(x).real,
    ),
}
_CHUNK, _IN_CACHE = 2**20, 2**15
_AGAINST_FLOAT64 = """
def loop(wide):
    found, exact = np.float64(math.{0}(np.float32(wide))), math.{0}(wide)
    size, exact_size = min(abs(found), 2.0**128), min(abs(exact), 2.0**128)
    error = abs(size - exact_size) / bits_and(max(exact_size, 2.0**-126), -1 << 52) * 2.0**23
    is_wrong = math.copysign(1.0, found) != math.copysign(1.0, exact)
    is_wrong |= (found < LOW) | (found > HIGH) | (error != error)
    return 0.0 if (found != found) & (exact != exact) else math.inf if is_wrong else error
"""


def without_fma():
    host = host_target()
    return host if host.is_arm else Target(host.triple, "x86-64", "+sse2")


@cache
def kernel_of(name):
    if name in BINARY:
        return kernel_from(f"def loop(x, y):\n    return math.{name}(x, y)", "(),()->()")
    return kernel_from(f"def loop(x):\n    return math.{name}(x)", "()->()")


def samples(name, dtype, count, rng):
    """About `count` inputs: of every size, of everyday sizes, and beside the hard places."""
    limits, share = np.finfo(dtype), count // 10

    def signs():
        return rng.choice([-1, 1], share)

    def column():
        anywhere = np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp, share))
        gaps = signs() * np.exp2(rng.uniform(-limits.nmant, 0, share))
        parts = [rng.uniform(-reach, reach, share) for reach in (1, 1, 4, 30, 1.1 * limits.maxexp)]
        parts += [signs() * anywhere, signs() * np.exp2(rng.uniform(-12, 45, share))]
        parts += [signs() + gaps, rng.integers(-20, 20, share) + gaps]
        parts += [np.rint(np.exp2(rng.uniform(0, 42, share))) * (np.pi / 2)]
        return rng.permutation(np.concatenate(parts)).astype(dtype)

    with np.errstate(all="ignore"):
        x, y = column(), column()
        if name == "lgamma":
            x[::4] = -rng.uniform(2, 5, len(x[::4]))
        if name == "pow":
            # Half the results are spread over the whole range of the type.
            wanted = rng.uniform(limits.minexp - limits.nmant, limits.maxexp, len(x) // 2)
            x[::2] = abs(x[::2])
            y[::2], y[1::4] = wanted / np.log2(x[::2]), np.rint(y[1::4])
    return (x, y) if name in BINARY else (x,)


def exact(name, inputs):
    """As long doubles."""
    assert np.finfo(np.longdouble).nmant > 60, "this needs a long double wider than float64"
    with np.errstate(all="ignore"):
        if name not in _SPECIAL:
            return getattr(np, name)(*(x.astype(np.longdouble) for x in inputs))
        (x,), (rough, close) = inputs, _SPECIAL[name]
        values = rough(x.astype(np.float64)).astype(np.longdouble)
        if name == "gamma":
            # SciPy drops the sign of a result that underflows.
            values = np.where(x < 0, np.copysign(values, 0.5 - np.floor(x) % 2), values)
    if x.dtype == np.float64:
        is_pole = (x <= 0) & (x == np.rint(x))
        reach = {"lgamma": 1e306, "gamma": 200}.get(name, 30)
        with mpmath.workprec(130):
            for k in np.flatnonzero(~is_pole & (abs(x) < reach)):
                values[k] = np.longdouble(mpmath.nstr(close(mpmath.mpf(x[k])), 24))
    return values


def errors_in_ulps(found, wanted):
    """Infinite for a wrong sign or a wrong NaN. Infinity counts as the number after the largest."""
    limits = np.finfo(found.dtype)
    top = np.ldexp(np.longdouble(1), limits.maxexp)
    size, exact_size = (np.minimum(abs(x).astype(np.longdouble), top) for x in (found, wanted))
    power = np.frexp(np.maximum(exact_size, limits.smallest_normal))[1]
    errors = np.ldexp(abs(size - exact_size), limits.nmant + 1 - power).astype(np.float64)
    errors[(np.signbit(found) != np.signbit(wanted)) | np.isnan(errors)] = np.inf
    errors[np.isnan(found) & np.isnan(wanted)] = 0
    return errors


def sampled(name, dtype, count):
    """The worst error, and its input."""
    worst, rng = (0.0, ()), np.random.default_rng(0)
    if name in _SPECIAL and dtype == np.float64:
        count //= 50
    for start in range(0, count, _CHUNK):
        inputs = samples(name, dtype, min(count - start, _CHUNK), rng)
        errors = errors_in_ulps(kernel_of(name)(*inputs), exact(name, inputs))
        worst = max(worst, (errors.max(), tuple(x[errors.argmax()].item() for x in inputs)))
    return worst


def exhaustive(name, step):
    """Over every `step`th float32. A result outside the function's range is an infinite error."""
    low, high = np.float32(RANGES.get(name, (-np.inf, np.inf))).tolist()
    kernel = kernel_from(
        _AGAINST_FLOAT64.format(name), "()->()", LOW=low, HIGH=high, bits_and=bits_and
    )
    worst = 0.0, ()
    offsets = np.arange(_IN_CACHE, dtype=np.uint32) * np.uint32(step)
    with np.errstate(invalid="ignore"):
        for start in range(0, 2**32, _IN_CACHE * step):
            x = (offsets + np.uint32(start)).view(np.float32).astype(np.float64)
            errors = kernel(x)
            place = errors.argmax()
            worst = max(worst, (errors[place], (x[place].item(),)))
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="function")
    parser.add_argument("--quick", action="store_true", help="try a few hundredths of the inputs")
    parser.add_argument("--no-fma", action="store_true", help="compile for SSE2")
    args = parser.parse_args()
    if unknown := set(args.names) - {*UNARY, *BINARY}:
        parser.error(f"expected functions among {', '.join(UNARY + BINARY)}, got {unknown.pop()}")
    count, step, status = (200_000, 257, 0) if args.quick else (5_000_000, 1, 0)
    print("| function | float32 | at | float64 | at |\n| --- | --- | --- | --- | --- |")
    with forcing("across", target=without_fma() if args.no_fma else None):
        for name in args.names or UNARY + BINARY:
            if name in UNARY:
                single = max(sampled(name, np.float32, count // 10), exhaustive(name, step))
            else:
                single = sampled(name, np.float32, count)
            double = sampled(name, np.float64, count)
            cells = [
                f"{np.ceil(error * 100) / 100:.2f} | {', '.join(str(type_(x)) for x in inputs)}"
                for (error, inputs), type_ in ((single, np.float32), (double, np.float64))
            ]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
            status |= max(single[0], double[0]) > LIMIT
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
