"""The built-ins over their sizes: beside NumPy, and in small steps that show any cliff."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np

from benchmarks.families import FAMILIES, MORE_FAMILIES, Member
from benchmarks.measure import OURS, Row, avx2_target, race, seconds
from benchmarks.size_tables import CLIFF, STEPS
from lanewise._devices.cpu.target import current_target, forced
from lanewise._operator import registry

SIZES = (3, 8, 12, 16, 24, 32, 48, 64, 128, 256)
# Small enough to sit in the caches, and large enough not to.
CELLS = (100_000, 2_000_000)
# Under this, a call's fixed overhead is most of its time.
SHORTEST_SECONDS = 50e-6

# Sizes up to 32 are compiled one by one. Past that, they share their code.
SMALL_STEPS = (*range(2, 73), *range(76, 200, 4), *range(200, 301, 10))
STEP_CELLS = 400_000
_BUDGET, _SUSPECT = 0.003, 1.3


def sweep(is_wanted: Callable[[str], bool]) -> Iterator[list[Row]]:
    rows = []
    for dtype, cells, n in itertools.product((np.float32, np.float64), CELLS, SIZES):
        for name, family in FAMILIES.items():
            if is_wanted(f"sweep {name}") and (name != "add" or n == SIZES[0]):
                ours, theirs, _ = family(n, cells, dtype)
                ours(), theirs()
                times = race({OURS: ours, "NumPy": theirs}, budget=0.007)
                if times["NumPy"] >= SHORTEST_SECONDS:
                    case = f"{name}|n={n}, {cells:,} cells, {dtype.__name__}"
                    rows.append(Row("sweep", case, OURS, "ours", times[OURS]))
                    rows.append(Row("sweep", case, "NumPy", "peer", times["NumPy"]))
    yield from filter(None, [rows])


def _pace(member: Member) -> float:
    return seconds(member.ours, _BUDGET) / member.work


@contextmanager
def _own_code(avx2: bool) -> Iterator[None]:
    """Each size gets the code that it would in a process of its own, on such a processor."""
    target = avx2_target() if avx2 else current_target()
    with (
        mock.patch("lanewise._compiler.specializer._FREE_VARIANTS", len(SMALL_STEPS)),
        mock.patch.object(forced, "target", target),
    ):
        _forget_plans()
        yield
        _forget_plans()


def _forget_plans() -> None:
    for callee in list(registry.values()):
        getattr(callee, "plans", {}).clear()


def steps(group: str, is_wanted: Callable[[str], bool]) -> Iterator[list[Row]]:
    """For each family, its largest step in the time for a unit of work, and every cliff."""
    dtype, avx2 = STEPS[group]
    for name, family in (FAMILIES | MORE_FAMILIES).items():
        if not is_wanted(f"steps {name}") or name == "add":
            continue
        rows, before, last = [], None, 0.0
        with _own_code(avx2):
            for previous, n in itertools.pairwise((None, *SMALL_STEPS)):
                member = family(n, STEP_CELLS, np.dtype(dtype).type)
                member.ours()
                pace = _pace(member)
                if before:
                    step = pace / last
                    if not 1 / _SUSPECT < step < _SUSPECT:
                        # A slow spell of the machine is no cliff, so the two now take turns.
                        step = statistics.median(_pace(member) / _pace(before) for _ in range(5))
                    rows.append(Row(group, f"{name}|{previous} to {n}", OURS, "step", value=step))
                before, last = member, pace
        largest = max(rows, key=lambda row: row.value)
        yield [row for row in rows if row is largest or not 1 / CLIFF < row.value < CLIFF]
