"""Each function of complex numbers against NumPy: on cuts, at the ends of the range, and moving."""

import itertools

import numpy as np
import pytest
from kernel_text import kernel_from

import lanewise as lw

soak = pytest.mark.soak
BASIC = "np.sqrt(z) np.exp(z) np.log(z) abs(z) np.angle(z) np.tanh(z) np.sin(z) np.arcsin(z)"
OTHERS = """np.exp2(z) np.expm1(z) np.log2(z) np.log10(z) np.cos(z) np.tan(z) np.sinh(z) np.cosh(z)
    np.arccos(z) np.arctan(z) np.arcsinh(z) np.arccosh(z) np.arctanh(z) np.sign(z) np.log1p(z)"""
ARITHMETIC = "z*w z/w z/w.real w.real/z z*w.real z**3 z**-2 z**0.5 z**w z**1.7 np.exp(1j*z.real)"


def functions(text, parameters="z"):
    formulas = text.split()
    kernel = kernel_from(f"def loop({parameters}):\n    return {', '.join(formulas)}", None)
    return formulas, kernel


def by_numpy(formula, **arrays):
    with np.errstate(all="ignore"):
        return eval(formula, {"np": np, **arrays})


def plane(sizes, dtype):
    axis = np.array([*sizes, *(-size for size in sizes)], np.finfo(dtype).dtype)
    return np.array([complex(x, y) for x, y in itertools.product(axis, axis)], dtype)


def assert_near(found, wanted, roundings, formula, *inputs):
    """Each part has its sign, and is within some roundings of the whole's size."""
    limits = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        wanted = wanted.astype(found.dtype)
        size = np.maximum(abs(wanted.real), abs(wanted.imag))
        allowed = roundings * (limits.eps * size + limits.smallest_subnormal)
        is_right = ~np.isfinite(found)
        is_near = True
        for a, b in ((found.real, wanted.real), (found.imag, wanted.imag)):
            is_near &= abs(a - b) <= allowed
    is_right = np.where(np.isfinite(wanted), is_near, is_right)
    wrong = np.flatnonzero(~is_right)[:5]
    assert not wrong.size, (formula, *(x[wrong] for x in (*inputs, found, wanted)))


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        (BASIC, np.complex64),
        pytest.param(BASIC, np.complex128, marks=soak),
        pytest.param(OTHERS, np.complex64, marks=soak),
        (OTHERS, np.complex128),
    ],
    ids=["basic-64", "basic-128", "others-64", "others-128"],
)
def test_functions_over_the_whole_plane(text, dtype):
    limits = np.finfo(dtype)
    huge, tiny = float(limits.max), float(limits.smallest_normal)
    sizes = [0.0, tiny / 64, tiny, tiny**0.5, 1e-9, 1e-4, 0.3, 0.6, 0.8, 1, 1 + 2**-20, 1.5, 3, 19]
    sizes += [21, 60, np.log(huge) + 0.2, 1e5, 3e9, huge**0.5 * 4, huge * 0.7, huge, np.inf, np.nan]
    z = plane(sizes, dtype)
    formulas, kernel = functions(text)
    for formula, found in zip(formulas, kernel(z), strict=True):
        assert found.dtype == by_numpy(formula, z=z).dtype, formula
        wide = z.astype(np.clongdouble)
        wanted, kept = by_numpy(formula, z=wide), np.ones(len(z), bool)
        if "log1p" in formula:
            # NumPy adds the 1 first.
            series = by_numpy("sum(-((-z) ** k) / k for k in range(1, 8))", z=wide)
            wanted = np.where(abs(z) < 1e-3, series, wanted)
        if "exp2" in formula:
            # The angle is rounded, here as in NumPy.
            kept = abs(z.imag) < 4
        if "sign" in formula or "expm1" in formula:
            kept = np.isfinite(z)
        assert_near(found[kept], wanted[kept], 8, formula, z[kept])


@pytest.mark.parametrize("dtype", [np.complex64, pytest.param(np.complex128, marks=soak)])
def test_arithmetic_keeps_the_signs_of_zeros_that_pick_a_branch(dtype):
    axis = plane([0.0, 0.5, 2.0, 3.0], dtype)
    z, w = (x.ravel() for x in np.meshgrid(axis, axis))
    formulas, kernel = functions(ARITHMETIC, "z, w")
    for formula, found in zip(formulas, kernel(z, w), strict=True):
        wanted = by_numpy(formula, z=z, w=w)
        assert_near(found, wanted, 16, formula, z, w)
        on_cut = (wanted.imag == 0) & (wanted.real < 0) & (found.imag == 0)
        assert np.array_equal(np.signbit(found.imag[on_cut]), np.signbit(wanted.imag[on_cut])), (
            formula
        )

    huge, tiny = float(np.finfo(dtype).max), float(np.finfo(dtype).smallest_normal)
    axis = plane([0.0, tiny * 3, tiny**0.5 / 8, 1.0, huge**0.5 * 8, huge * 0.75, huge], dtype)
    z, w = (x.ravel() for x in np.meshgrid(axis, axis))
    wanted = by_numpy("z/w", z=z.astype(np.clongdouble), w=w.astype(np.clongdouble))
    kept = abs(wanted) < huge * 0.99
    assert_near(kernel(z, w)[1][kept], wanted[kept], 4, "z/w", z[kept], w[kept])


@pytest.mark.parametrize(
    "text",
    [BASIC, pytest.param(OTHERS, marks=soak), pytest.param(ARITHMETIC, marks=soak)],
    ids=["basic", "others", "arithmetic"],
)
def test_derivatives_hold_on_the_axes_too(text):
    """There a part is zero, which is a kink of `abs` and `copysign` but not of the function."""
    z = plane([0.0, 0.4, 0.7, 1.6, 25.0], np.complex128)
    w = np.resize([2, 0.5 - 1j, 1j, -1.5], z.shape)
    formulas, kernel = functions(text, "z, w")
    for direction in (0.6 + 0.8j, -0.8 + 0.6j):
        way = np.full(z.shape, direction)
        tangents = lw.jvp(kernel, (z, w), (way, way / 2))[1]
        for formula, found in zip(formulas, tangents, strict=True):
            left, middle, right = (
                by_numpy(formula, z=z + step * way, w=w + step * way / 2)
                for step in (-1e-6, 0, 1e-6)
            )
            with np.errstate(all="ignore"):
                is_smooth = (abs(left + right - 2 * middle) < 1e-8 * (1 + abs(middle))) & (z != 0)
            assert is_smooth.mean() > 0.5
            slope, scale = (right - left)[is_smooth] / 2e-6, 1 + abs(middle[is_smooth])
            np.testing.assert_allclose(
                found[is_smooth] / scale, slope / scale, 1e-6, 1e-8, True, formula
            )
