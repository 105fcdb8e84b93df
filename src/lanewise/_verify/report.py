"""How far a result is from what was expected, and where."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise._dtypes import PARTS

# For each type: the default rtol, and a size below which a result cannot be relied on. That is the
# least normal number of the type that arithmetic runs in, or the smallest step of the result's own.
_PRECISION = {
    "bfloat16": (2e-2, 1.2e-38),
    "float16": (2e-3, 6e-8),
    "float32": (1e-4, 1.2e-38),
    "float64": (1e-9, 2.3e-308),
}
_NEGLIGIBLE = 1e-20


class Finding(NamedTuple):
    """One comparison. `excess` is its worst error as a share of what is allowed there."""

    checked: int
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    excess: float = 0.0
    where: tuple[int, ...] | None = None
    detail: str = ""
    # What could not be checked, and why.
    notes: tuple[str, ...] = ()


def mismatch(detail: str) -> Finding:
    return Finding(0, np.inf, np.inf, np.inf, None, detail)


@dataclass(frozen=True)
class Tolerance:
    """With no `atol`, `rtol` applies to a value's size plus a typical value's, for cancellation."""

    rtol: float
    atol: float | None = None
    floor: float = 0.0

    def allowed(self, expected: Any) -> Any:
        sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
        if self.atol is not None:
            return self.rtol * sizes + self.atol
        nonzero = np.sort(sizes[sizes > 0])
        typical = nonzero[(len(nonzero) - 1) // 2] if len(nonzero) else 0.0
        # What underflows on the way may be multiplied later, as in x / (1 + exp(-x)).
        lost = min(self.floor * 2**24, _NEGLIGIBLE * sizes.max(initial=0))
        return self.rtol * sizes + self.rtol * typical + self.floor + lost


def tolerance_for(dtypes: list[str], rtol: float | None, atol: float | None) -> Tolerance:
    """For the coarsest of `dtypes`. Integers and bools must be exact."""
    known = (_PRECISION.get(PARTS.get(dtype, dtype), (0.0, 0.0)) for dtype in dtypes)
    usual, floor = max(known, default=(0.0, 0.0))
    return Tolerance(usual if rtol is None else rtol, atol, floor)


def compare(
    got: Any, expected: Any, allowed: Any, place: Callable[[int], tuple[int, ...]], what: str
) -> Finding:
    """Two flat NumPy arrays. `place` gives the position of an element, and `what` their name."""
    if not got.size:
        return Finding(0)
    with np.errstate(all="ignore"):
        if got.dtype.kind in "biu" and expected.dtype.kind in "biu":
            # Narrow integers wrap, and wide ones do not fit in a float.
            expected = expected.astype(got.dtype)
            errors = np.abs(got.astype(object) - expected.astype(object)).astype(float)
        else:
            errors = np.abs(got.astype(np.result_type(got, np.float64)) - expected)
            overflowed = np.isinf(got) & (got == expected.astype(got.dtype))
            errors[np.isnan(errors)] = np.inf
            errors[overflowed | (np.isnan(got) & np.isnan(expected))] = 0
        sizes = np.abs(expected.astype(np.result_type(expected, np.float64)))
        relative, excess = (
            np.where(errors == 0, 0, np.nan_to_num(errors / unit, nan=np.inf, posinf=np.inf))
            for unit in (sizes, allowed)
        )
    worst = int(np.lexsort((errors, excess))[-1])
    where = place(worst)
    detail = f"{what} at {where}: got {got[worst]!s}, expected {expected[worst]!s}"
    return Finding(
        got.size, float(errors.max()), float(relative.max()), float(excess[worst]), where, detail
    )


def combined(findings: list[Finding]) -> Finding:
    worst = max(findings, key=lambda each: (each.excess, each.checked), default=Finding(0))
    return worst._replace(
        checked=sum(each.checked for each in findings),
        notes=tuple(dict.fromkeys(note for each in findings for note in each.notes)),
        max_abs_error=max((each.max_abs_error for each in findings), default=0.0),
        max_rel_error=max((each.max_rel_error for each in findings), default=0.0),
    )


@dataclass(frozen=True)
class Report:
    """What `lw.verify` found. It is true if `ok`."""

    _name: str
    _values: Finding
    _gradient: Finding | None
    _conflicts: tuple[str, ...]

    @property
    def ok(self) -> bool:
        findings = (self._values, self._gradient or Finding(0))
        return not self._conflicts and all(finding.excess <= 1 for finding in findings)

    @property
    def max_abs_error(self) -> float:
        return self._values.max_abs_error

    @property
    def max_rel_error(self) -> float:
        return self._values.max_rel_error

    @property
    def where(self) -> tuple[int, ...] | None:
        """The index in the result of the value that is worst, beside what is allowed."""
        return self._values.where

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self._name}: {'ok' if self.ok else 'MISMATCH'}"]
        for label, finding in (("values", self._values), ("gradient", self._gradient)):
            if finding is not None:
                lines.append(
                    f"  {label}: {finding.checked} checked, max abs error "
                    f"{finding.max_abs_error:.3g}, max rel error {finding.max_rel_error:.3g}"
                )
                lines += [f"    worst: {finding.detail}"] if finding.excess else []
                lines += [f"    not checked: {note}" for note in finding.notes]
        return "\n".join([*lines, *(f"  {conflict}" for conflict in self._conflicts)])
