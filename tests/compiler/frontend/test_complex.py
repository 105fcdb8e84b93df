"""Complex numbers in the language, and in the library."""

import cmath
import re

import numpy as np
import pytest
import scipy.linalg
from kernel_text import function_from, kernel_from

import lanewise as lw
from lanewise._compiler.frontend.functions.complex import AS_FOR_REALS
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS

TWIDDLES = np.exp(-2j * np.pi * np.arange(4) / 4)
TURN = np.complex64(1j)


def plane(*shape, dtype=np.complex128, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag).astype(dtype)


def agrees_with_python(function, signature, *inputs, tolerance=1e-12, **options):
    kernel = lw.kernel(signature)(function)
    items = [function(*(x.copy() for x in item), **options) for item in zip(*inputs, strict=True)]
    results = kernel(*inputs, **options)
    columns = zip(
        results, kernel.reference(*inputs, **options), zip(*items, strict=True), strict=True
    )
    for k, (found, slowly, wanted) in enumerate(columns):
        assert found.dtype == slowly.dtype and found.dtype.kind == np.array(wanted).dtype.kind, k
        for each in (found, slowly):
            np.testing.assert_allclose(each, np.array(wanted), tolerance, tolerance, err_msg=str(k))
    return results


def everything(z, w, c=1j):
    total, kept = 0, []
    for k, x in enumerate(z):
        total += x * TWIDDLES[k % 4]
        if x.real > 0:
            kept.append(x.conjugate() if x.imag else c)
    scratch = np.zeros(len(z), complex)
    scratch[1:] = z[:-1] * TURN
    scratch.real[0] = 2
    scratch.imag += 1
    scratch[::2] *= w
    z[0] = -w
    size, phase = cmath.polar(w)
    power = complex(1, 0)
    while abs(power) < 9 and power != 0:
        power *= 2 + cmath.rect(size, phase) ** 2
    return total + sum(kept), scratch, z.imag, (w, c)[len(kept) % 2], power, w ** len(kept), w == c


@pytest.mark.parametrize(("dtype", "n"), [(np.complex128, 3), (np.complex64, 40)])
def test_variables_lists_and_views(dtype, n):
    z, w = plane(19, n, dtype=dtype), cmath.rect(1, 0.3) + plane(19, dtype=dtype, seed=1) / 8
    tolerance = 200 * np.finfo(dtype).eps
    results = agrees_with_python(everything, "(n),()", z, w, tolerance=tolerance, c=0.5 - 1j)
    assert [own.dtype for own in results[:3]] == [dtype, dtype, z.real.dtype]


# `m` is a matrix, `z` a vector and `w` a number. The first rows would go wrong with no conjugate.
LIBRARY = [
    """np.vdot(z, m[0]); np.vecdot(m, z); np.var(m, 0); z.std(); np.cov(m); np.linalg.norm(z)
    np.linalg.norm(m, 1); np.linalg.vector_norm(m, ord=3); np.linalg.matrix_norm(m); m @ z
    z.var(where=z.real > -9); np.std(m); m.mean(1); np.reciprocal(z)
    np.nan_to_num(z * np.inf).real > 0""",
    """np.add(z, 1); np.subtract(z, w); np.multiply(z, w); np.divide(z, w); np.power(z, 2)
    np.square(z); np.negative(z); np.positive(z); np.equal(z, w); np.not_equal(z, z[1])
    np.logical_and(z, w); np.logical_or(z, 0); np.logical_not(z); np.logical_xor(z, w)
    np.where(z.real > 0, z, 2); np.isclose(z, z[0]); np.allclose(z, z + 1j)
    np.array_equal(z, z.conj()); np.real(z); np.imag([w, 1]); np.conjugate(z)
    np.angle(z, deg=True); np.iscomplex(z.real + 0j); np.isreal(z); np.iscomplexobj(z)
    np.isrealobj(w); np.round(z, 1); np.rint(w); z.conjugate()
    np.complex64(w) == np.complex128(w); np.bool(w); bool(w); pow(w, 2); math.prod(z); sum(z)
    any(z); all(z); isinstance(w, complex); np.finfo(z.dtype).eps; np.isscalar(w)
    np.iterable(z); cmath.log(w, 2); cmath.sqrt(-2); cmath.isclose(w, w + 1e-3j); cmath.phase(w)
    complex(w, w)""",
    """np.array([w, 1]); np.asarray(z.real, complex); np.asanyarray(z); np.ascontiguousarray(z)
    np.astype(z, complex); z.real.astype(complex); np.copy(z); z.copy(); np.full(2, w)
    z.item(1); np.zeros(2, np.result_type(z)); np.shape(z)[0] + np.ndim(z) + np.size(z)
    np.zeros_like(z); np.ones_like(z); np.empty_like(z).ndim; np.full_like(z, w)
    np.linspace(w, 2j, 3); np.diag(z); np.diagflat(z); np.tril(m); np.triu(m); np.vander(z)
    np.meshgrid(z, z)[1]; np.atleast_1d(w); np.atleast_2d(z); np.atleast_3d(z); np.transpose(m)
    m.transpose(); np.swapaxes(m, 0, 1); m.swapaxes(0, 1); np.moveaxis(m, 0, 1)
    np.matrix_transpose(m); np.reshape(m, -1); m.reshape(-1); np.ravel(m); m.ravel()
    m.T.flatten(); np.squeeze(np.expand_dims(z, 0), 0); z[None].squeeze(0)
    np.broadcast_to(w, 2); np.diagonal(m); m.diagonal(); sum([x for _, x in np.ndenumerate(m)])
    np.array(z.tolist()); np.eye(2, dtype=complex) * w""",
    """np.flip(z); np.fliplr(m); np.flipud(m); np.rot90(m); np.roll(z, 1); np.fft.fftshift(z)
    np.fft.ifftshift(z); np.tile(z, 2); np.repeat(z, 2); z.repeat(2); np.resize(z, 5)
    np.delete(z, 1); np.insert(z, 1, w); np.append(z.real, w); np.pad(z, 1)
    np.concatenate((z, z.real)); np.stack((z, z)); np.hstack((z, w)); np.vstack((m, z))
    np.dstack((z, z)); np.column_stack((z, z)); np.block([[m, m]]); np.split(z, [1])[1]
    np.array_split(z, 2)[0]; np.nonzero(z)[0].sum(); z.nonzero()[0].sum(); np.count_nonzero(z)
    np.any(z); z.any(); np.all(z); z.all(); z[z.real > 0].sum()""",
    """np.sum(m, 0); np.prod(z); z.prod(); np.mean(z); np.average(z, weights=abs(z))
    np.cumsum(z); z.cumsum(); np.cumprod(z); z.cumprod(); np.diff(z); np.trapezoid(z, m[0])
    np.gradient(z); np.matmul(m, m); np.dot(z, z); z.dot(m); np.inner(z, z); np.outer(z, z)
    np.tensordot(m, m); np.kron(z, z); np.cross(z, m[0]); np.trace(m); m.trace()
    np.einsum('ij,j->i', m, z); np.linalg.matrix_power(m, 5); np.linalg.multi_dot([m, m, z])
    np.cov(m, aweights=abs(z))""",
    """np.linalg.solve(m, z); np.linalg.solve(m.real, m); lw.inv(m); np.linalg.pinv(m[:2])
    np.linalg.svdvals(m[:2]); np.linalg.eigvalsh(m); np.linalg.eigvalsh(m, 'U')
    np.linalg.norm(m, 2); scipy.linalg.expm(1j * m); np.linalg.matrix_power(m, -2)
    np.linalg.inv(np.stack((m, m.T)))""",
    """np.convolve(z, m[0]); np.correlate(z, m[0, :2], 'same')
    np.correlate(z[:2], m[0], 'full'); np.interp(w.real, np.arange(3.0) - 1, z)
    np.polyval(z, w); np.polyder(z); np.polyint(z); np.polyadd(z, z[1:]); np.polysub(z, z[1:])
    np.polynomial.polynomial.polyval(w, z); z.take([2, 0]); np.take(z, [1])
    np.take_along_axis(z, np.argsort(abs(z)), 0); np.compress([True, False], z).sum()
    np.select([z.real > 0], [z], w); np.flatnonzero(z).sum(); np.nansum(np.append(z, np.nan))
    np.nanprod(np.append(z, np.nan)); np.nanmean(np.append(z, np.nan)); np.nanstd(z)
    np.add.reduce(z); np.nanvar(np.append(z, np.nan)); np.multiply.outer(z, z)
    (np.put(t := z.copy(), [1], w), t)[1]; (np.copyto(t := z.copy(), w), t)[1]
    (np.fill_diagonal(t := m.copy(), w), t)[1]; ((t := z.copy()).fill(w), t)[1]""",
]


@pytest.mark.parametrize(
    "row", [0, *(pytest.param(k, marks=pytest.mark.soak) for k in range(1, len(LIBRARY)))]
)
def test_the_library_agrees_with_numpy(row):
    formulas = [formula.strip() for formula in re.split("[;\n]", LIBRARY[row])]
    for start in range(0, len(formulas), 16):
        text = f"def loop(m, z, w):\n    return {', '.join(formulas[start : start + 16])},"
        inputs = plane(2, 3, 3), plane(2, 3, seed=1), plane(2, seed=2)
        with np.errstate(all="ignore"):
            print(text)
            agrees_with_python(
                function_from(text, cmath=cmath, scipy=scipy), "(3,3),(3),()", *inputs
            )


def test_each_function_that_takes_complex_numbers_is_in_the_table():
    assert IMPLEMENTATIONS.keys() >= AS_FOR_REALS
    listed = [name for name in AS_FOR_REALS if name.startswith(("numpy", "ndarray"))]
    spelled = {name: name.replace("numpy", "np").replace("ndarray", "") for name in listed}
    assert not [name for name, own in spelled.items() if f"{own}(" not in "".join(LIBRARY)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("return math.sqrt(z[0])", "math.sqrt does not take complex numbers.*cmath.sqrt"),
        ("return math.isnan(z[0])", "math.isnan does not take"),
        ("return np.median(z)", "numpy.median does not take"),
        ("return z.max()", "max does not take"),
        ("return z[0] < 1", "no order"),
        ("return z[0] // 2", "take only"),
        ("return z.astype(float)[0]", "expected a real number"),
        ("return z[z[0]]", "complex"),
        ("t = np.zeros(2); t[0] += z[0]; return t[0]", "dtype=complex"),
        ("t = np.zeros(2); t.imag[0] = 1; return t[0]", "is real"),
    ],
)
def test_what_would_lose_a_part_is_refused(line, words):
    with pytest.raises(lw.KernelError, match=words):
        kernel_from(f"def loop(z):\n    {line}", "(n)->()")(plane(3))
