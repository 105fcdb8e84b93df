"""Many cases of the table as one function, which runs as a kernel and as plain NumPy."""

import textwrap
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.spatial
import scipy.special
import scipy.stats
from kernel_text import function_from
from numpy_library.table import SECTIONS

import lanewise as lw
from lanewise._compiler import specializer
from lanewise._devices.cpu import jit

SIGNATURE = "(),(n),(n),(m,n),(n,n),(3),(3),(),(n)->(cells),(64)"
NAMES = {
    "scipy": scipy,
    "special": scipy.special,
    "stats": scipy.stats,
    "distance": scipy.spatial.distance,
}


class Case(NamedTuple):
    text: str
    is_flat: bool


def cases_of(section):
    lines = textwrap.dedent(SECTIONS[section]).strip().splitlines()
    return [Case(line.partition("  #")[0], line.endswith("# flat")) for line in lines]


def keep(result, cells, notes):
    """Leaves the cells of each part of a result, and notes of its type and its shape."""
    done, noted = 0, 0
    for part in result if isinstance(result, tuple | list) else (result,):
        a = np.asarray(part)
        for note in (a.dtype.num, isinstance(part, np.ndarray), a.ndim, *a.shape):
            notes[noted] = note
            noted += 1
        for cell in a.flat:
            cells[done] = cell
            done += 1


def function_of(cases, overwrites):
    """Its first argument says which case to run. It may then change its inputs."""
    lines = [
        "def loop(which, x, y, A, S, u, v, t, k, out, notes, *, cells):",
        "    m, n = A.shape",
    ]
    for number, case in enumerate(cases):
        *first, last = case.text.split("; ")
        made = {"T": "T = np.array([A, A * A - 1])", "b": "b = x > 0"}
        used = compile(case.text, "", "exec").co_names
        first = [text for name, text in made.items() if name in used] + first
        later = [f"{name} += 1" for name in "xyASuvkT" if overwrites and name in used]
        body = (*first, f"result = {last}", *later, "keep(result, out, notes)", "return")
        lines += [f"    if which == {number}:", *(f"        {text}" for text in body)]
    return function_from("\n".join(lines), keep=keep, **NAMES)


def operands(kind, m=3, n=5, dtype=np.float64):
    """`kind` says what the floats are: "plain", "positive", or with "ties", "nan" or "inf"."""
    rng = np.random.default_rng(0)
    found = [rng.normal(size=shape) for shape in (n, n, (m, n), (n, n), 3, 3, ())]
    if kind == "ties":
        found = [np.round(a * 1.3) + 0.0 for a in found]
    if kind == "positive":
        found = [rng.uniform(0.1, 0.9, a.shape) for a in found]
    for a in found[:4] if kind in ("nan", "inf") and n else ():
        spoilt = rng.random(a.shape) < 0.3
        spoilt.flat[a.size // 2] = True
        a[spoilt] = np.nan if kind == "nan" else rng.choice([np.inf, -np.inf], spoilt.sum())
    return [*(np.asarray(a, dtype) for a in found), rng.integers(0, 4, n)]


@contextmanager
def compiling_quickly():
    """One program for all sizes, which LLVM does not optimise: that is most of a test's time."""
    llvm = jit._llvm()

    def machine(target):
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=0, codemodel="jitdefault", jit=True
        )

    def parsed(text, target, vectorize):
        return llvm.parse_assembly(f'target triple = "{target.triple}"\n{text}')

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(specializer, "_range_of", lambda size: (0, specializer.MAX_SHORT_SIZE))
        patch.setattr(jit, "_PIPELINE", "none")
        patch.setattr(jit, "_optimized", parsed)
        patch.setattr(jit, "_machine", machine)
        yield


def outcome(run):
    """What it gives, or the exception that it raises."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return run()
        except lw.KernelError:
            raise
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            return error


class Pack:
    def __init__(self, cases, cells=400, overwrites=False):
        self.cases, self.cells, self.function = cases, cells, function_of(cases, overwrites)
        self.kernel = lw.kernel(SIGNATURE)(self.function)

    def in_numpy(self, which, given):
        out, notes = np.zeros(self.cells), np.zeros(64, int)
        own = (a.copy()[()] for a in given)
        self.function(which, *own, out, notes, cells=self.cells)
        return out, notes

    def difference(self, which, given, batch=()):
        """In words, or None."""
        expected = outcome(lambda: self.in_numpy(which, given))
        chosen = np.full(batch, which)
        spread = [np.broadcast_to(a, batch + a.shape).copy() for a in given]
        found = outcome(lambda: self.kernel(chosen, *spread, cells=self.cells))
        if isinstance(expected, Exception) or isinstance(found, Exception):
            is_same = isinstance(found, Exception) and isinstance(found, type(expected))
            shown = [
                repr(own) if isinstance(own, Exception) else "values" for own in (found, expected)
            ]
            return None if is_same else f"gives {shown[0]}, but NumPy {shown[1]}"
        out, notes = (a[(-1,) * len(batch)] for a in found)
        is_single = given[0].dtype == np.float32
        # Where NumPy makes float64 from nothing or from integers, a kernel keeps to its own floats.
        is_narrowed = (
            is_single & (notes == np.dtype("f4").num) & (expected[1] == np.dtype("f8").num)
        )
        if not np.all((notes == expected[1]) | is_narrowed):
            shown = [np.trim_zeros(own, "b").tolist() for own in (notes, expected[1])]
            return f"has (type, is array, ndim, *shape) {shown[0]}, but in NumPy {shown[1]}"
        tolerance = 2e-4 if is_single else 1e-11
        with np.errstate(all="ignore"):
            is_close = np.isclose(out, expected[0], tolerance, tolerance / 10, equal_nan=True)
        wrong = np.flatnonzero(~is_close)[:4]
        return (
            f"has {out[wrong]} at {wrong}, but NumPy {expected[0][wrong]}" if len(wrong) else None
        )

    def differences(self, samples, batch=()):
        return [
            f"{case.text} on {name}: {found}"
            for name, given in samples.items()
            for which, case in enumerate(self.cases)
            if (found := self.difference(which, given, batch))
        ]

    def wrong_slopes(self, which, given, modes):
        """Against central differences of NumPy. None where those cannot tell."""
        rng, step = np.random.default_rng(which), 1e-6
        ways = [rng.normal(size=a.shape) for a in given[:-1]]

        def moved(by):
            inputs = [np.asarray(a + by * way) for a, way in zip(given, ways, strict=False)]
            return self.in_numpy(which, [*inputs, given[-1]])[0]

        found = outcome(lambda: np.array([moved(-step), moved(0), moved(step)]))
        if isinstance(found, Exception) or not np.isfinite(found).all():
            return None
        slopes = (found[2] - found[0]) / (2 * step)
        slack = 1e-5 * np.abs(slopes) + 1e-8 * np.abs(found[1]) + 1e-7
        if np.any(np.abs(found[2] - 2 * found[1] + found[0]) / step > 1e3 * slack):
            return None
        wrong, inputs = [], (np.asarray(which), *given)
        if "forward" in modes:
            _, (tangent, _) = lw.jvp(self.kernel, inputs, (None, *ways, None), cells=self.cells)
            wrong += ["forward"] * (not np.all(np.abs(tangent - slopes) <= slack))
        weights = rng.normal(size=self.cells)
        gradients = lw.vjp(self.kernel, *inputs, cells=self.cells)[1]((weights, None))
        total = sum(np.sum(own * way) for own, way in zip(gradients[1:], ways, strict=False))
        return wrong + ["reverse"] * (not abs(total - weights @ slopes) <= np.abs(weights) @ slack)

    def wrong_derivatives(self, modes=("reverse",)):
        samples = [operands("plain", 3, 6), operands("positive", 3, 3), operands("plain", 2, 4)]
        wrong, judged = [], 0
        for which, case in enumerate(self.cases):
            found = [self.wrong_slopes(which, given, modes) for given in samples]
            judged += found != [None] * len(samples)
            wrong += [f"{case.text}: {mode}" for own in found for mode in own or ()]
        # The rest are cases of errors.
        assert judged >= 0.8 * len(self.cases)
        return wrong
