"""Kernels that call other kernels and Numba's functions, and outputs whose sizes are inferred."""

import functools

import numba
import numpy as np
import pytest
from kernel_text import function_from

import lanewise as lw


@lw.kernel("(n),(n)->()")
def dot(a, b, *, power=1):
    return (a * b).sum() ** power


@lw.kernel("(n)->(n),()")
def running(x, out):
    total = 0
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return total


@lw.kernel("(n)->(n+pad)")
def padded(x, out, *, pad=2):
    out[pad:] = x


@lw.kernel("(n)")
def spoiled(x):
    x[0] = 9
    return x[1:] - x[:-1], x.max()


@lw.kernel
def soft(x, y, slope=2.0):
    return x if x > y else slope * y


@numba.njit
def jitted(x, flag):
    return x.sum() if flag is True else -x[0]


@numba.vectorize
def spread(a, b):
    return a if a > b else a * b


@numba.guvectorize("(n),()->(n)")
def filled(x, w, out):
    for i in numba.prange(len(x)):
        out[i] = x[i] * w


@numba.guvectorize(["f8[:], f8[:], f8[:]"], "(n),()->()")
def reduced(x, w, out):
    out[0] = x.sum() + w[0]


@numba.cfunc("f8(f8)")
def compiled(v):
    return v * v


@numba.extending.register_jitable
def jitable(v):
    return numba.float32(1.5) + numba.int64(v > 0) + np.zeros(2, numba.float64)[0]


NAMES = {"functools": functools} | {
    name: value for name, value in globals().items() if name[0] not in "_@"
}
RANDOM = np.random.default_rng(0)
X, A = RANDOM.normal(size=(9, 18)), RANDOM.normal(size=(9, 3, 18))

# Each call, and the same in plain NumPy.
CALLS = {
    "dot(x, x, power=2)": "(x @ x) ** 2",
    "dot(a, x)": "a @ x",
    "dot(a[:, None], a)": "a @ a.T",
    "functools.partial(dot, x, power=3)(a)": "(a @ x) ** 3",
    "running(a)[0] + running(x)[1]": "a.cumsum(1) + x.sum()",
    "running(x > 0)[0]": "(x > 0).cumsum()",
    "padded(a, pad=1)[:, :-1] + padded(x)[2:]": "np.pad(a, [(0, 0), (1, 0)])[:, :-1] + x",
    "spoiled(a)[0][:, 0] + spoiled(x)[1] + a[:, 0] + x[0]": "a[:, :2].sum(1) + x[0]",
    "soft(a, x, slope=x[0])": "np.where(a > x, a, x[0] * x)",
    "jitted(x, x[1] > 0) + compiled(x[0])": "(x.sum() if x[1] > 0 else -x[0]) + x[0] ** 2",
    "spread(a, x)": "np.where(a > x, a, a * x)",
    "reduced(a, x[:3])": "a.sum(1) + x[:3]",
    "[y := np.zeros(a.shape), filled(a, x[0], y), y][2]": "a * x[0]",
    "jitable(x[0])": "1.5 + (x[0] > 0)",
}


def kernel_of(expression):
    return lw.kernel("(n),(m,n)")(function_from(f"def loop(x, a): return {expression}", **NAMES))


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_numpy_gives(call):
    expected = np.array(
        [eval(CALLS[call], {"np": np, "x": x, "a": a}) for x, a in zip(X, A, strict=True)]
    )
    kernel = kernel_of(call)
    for run in (kernel, kernel.reference):
        np.testing.assert_allclose(run(X, A), expected, 1e-11, 1e-11, strict=True)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("dot(x, x[1:])", ValueError, r"(?s)dot has shape \(17,\).*line 1, in loop"),
        ("dot(a, a[1:])", ValueError, "broadcast"),
        ("dot(x[0], x)", ValueError, "too few axes"),
        ("dot(x)", lw.KernelError, "takes 2 inputs, got 1"),
        ("dot(x, x, other=1)", lw.KernelError, "do not fit dot"),
        ("x[x > 0]", lw.KernelError, "give the signature its -> part"),
        ("x[: int(x[0])]", lw.KernelError, "give the signature its -> part"),
        ("x if x[0] > 0 else x[1:]", lw.KernelError, "give the signature its -> part"),
        ("x if x[0] > 0 else x[0]", lw.KernelError, "give the signature its -> part"),
    ],
)
def test_a_call_or_a_size_that_does_not_fit_is_an_error(call, kind, message):
    with pytest.raises(kind, match=message):
        kernel_of(call)(X, A)


@pytest.mark.parametrize(
    "expression",
    [
        "x[1:-1], x[::3], x[-5::-2], a[:2].T",
        "np.concatenate([x, a.ravel()]), np.outer(x, a[:, :1]), np.arange(len(x) * 2 + 1)",
        "[v * 2 for v in x], (x if x.sum() > 0 else -x)",
    ],
)
def test_inferred_sizes_hold_for_any_sizes(expression):
    kernel = kernel_of(expression)
    for m, n in ((3, 18), (1, 1), (2, 0), (0, 7)):
        x, a = X[:, :n], A[:, :m, :n]
        wanted = eval(expression, {"np": np, "x": x[0], "a": a[0]})
        for found, own in zip(kernel(x, a), wanted, strict=True):
            np.testing.assert_array_equal(found[0], own)
