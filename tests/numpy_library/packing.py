"""Many cases of the table as one function, which runs as a kernel and as plain NumPy."""

import textwrap
import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats
from kernel_text import function_from
from numpy_library.table import SECTIONS

import lanewise as lw

SIGNATURE = "(),(n),(n),(m,n),(n,n),(3),(3),(),(n)->(cells),(64)"
NAMES = {"scipy": scipy, "special": scipy.special, "norm": scipy.stats.norm}


class Case(NamedTuple):
    text: str
    is_flat: bool

    @property
    def statements(self):
        return self.text.split("; ")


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


def function_of(cases):
    """Its first argument says which case to run."""
    lines = [
        "def loop(which, x, y, A, S, u, v, t, k, out, notes, *, cells):",
        "    m, n = A.shape",
    ]
    for number, case in enumerate(cases):
        *first, last = case.statements
        made = {"T": "T = np.array([A, A * A - 1])", "b": "b = x > 0"}
        used = compile(case.text, "", "exec").co_names
        first = [text for name, text in made.items() if name in used] + first
        last = f"np.array({last})" if last.startswith("sorted") else last
        lines.append(f"    if which == {number}:")
        lines += [f"        {text}" for text in (*first, f"keep(({last}), out, notes)")]
    return function_from("\n".join(lines), keep=keep, **NAMES)


def operands(kind, m=3, n=5, dtype=np.float64, seed=0):
    """`kind` is "plain", or says what else the floats hold: "ties", "nan" or "inf"."""
    rng = np.random.default_rng(seed)
    found = [rng.normal(size=shape) for shape in (n, n, (m, n), (n, n), 3, 3, ())]
    if kind == "ties":
        found = [np.round(a * 1.3) + 0.0 for a in found]
    for a in found[:4] if kind in ("nan", "inf") and n else ():
        spoilt = rng.random(a.shape) < 0.3
        spoilt.flat[a.size // 2 : a.size // 2 + 1] = True
        a[spoilt] = np.nan if kind == "nan" else rng.choice([np.inf, -np.inf], spoilt.sum())
    return [*(np.asarray(a, dtype) for a in found), rng.integers(0, 4, n)]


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
    def __init__(self, cases, cells=400):
        self.cases, self.cells, self.function = cases, cells, function_of(cases)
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
