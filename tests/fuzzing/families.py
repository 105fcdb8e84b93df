"""Every kind of random program. A family and a seed decide a program and how it is checked."""

import itertools
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fuzzing.complex_numbers import write_complex
from fuzzing.containers import write_containers
from fuzzing.decompositions import write_decompositions, write_repeats
from fuzzing.differences import check_by_differences
from fuzzing.draws import write_draws
from fuzzing.edges import write_edges
from fuzzing.formulas import check_kinks, write_formulas
from fuzzing.groups import write_groups
from fuzzing.long_sums import check_long_slopes, write_long_sum
from fuzzing.nests import write_nest
from fuzzing.number_types import write_number_types
from fuzzing.products import write_products
from fuzzing.programs import Program, write_program
from fuzzing.rows import write_rows
from fuzzing.scans import write_scans
from fuzzing.schedules import SCHEDULES, THREADED, check_schedule
from fuzzing.slopes import MODES, check_slopes
from fuzzing.stores import write_recurrences, write_stores
from fuzzing.triangles import write_triangles
from fuzzing.weights import write_weights
from fuzzing.whole_arrays import slopes_by_differences, write_whole_arrays

import lanewise as lw

VALUES = "values"
_FIRST_ORDER = (VALUES, VALUES, "reverse", "reverse", "forward")
_ANY_ORDER = (*_FIRST_ORDER, *_FIRST_ORDER, *MODES[2:])


class Family(NamedTuple):
    """`share` is how many of its programs there are in each round of a long run.

    Families that take seconds to compile have small shares.
    """

    write: Callable
    share: float
    modes: tuple = _ANY_ORDER
    check_derivative: Callable = check_slopes
    schedules: tuple = ("within", *SCHEDULES, "across", THREADED)


FAMILIES = {
    "stores": Family(write_stores, 12),
    "recurrences": Family(
        write_recurrences, 3, ("reverse",) * 6 + _ANY_ORDER, schedules=("across", "wide")
    ),
    "rows": Family(
        write_rows, 8, (VALUES, *_FIRST_ORDER), schedules=("within", "within", "across", THREADED)
    ),
    "scans": Family(write_scans, 1, (VALUES,)),
    "groups": Family(write_groups, 3 / 2, (VALUES, VALUES, *_FIRST_ORDER), schedules=(THREADED,)),
    "edges": Family(write_edges, 4, (VALUES,)),
    "formulas": Family(write_formulas, 3, _FIRST_ORDER, check_kinks),
    "mixed": Family(write_program, 2),
    "nests": Family(lambda seed, _: write_nest(seed), 1, (VALUES,)),
    "products": Family(
        write_products, 1, _FIRST_ORDER, schedules=(THREADED, THREADED, *SCHEDULES[:2])
    ),
    "weights": Family(
        write_weights,
        2 / 3,
        (*["reverse"] * 8, *MODES[2:]),
        schedules=(THREADED, "across", *SCHEDULES),
    ),
    "long sums": Family(write_long_sum, 1, _FIRST_ORDER, check_long_slopes),
    "arrays": Family(
        write_whole_arrays,
        2,
        (VALUES, *_FIRST_ORDER),
        partial(check_slopes, oracle=slopes_by_differences, tolerance=1e-6),
    ),
    "containers": Family(
        write_containers,
        2,
        (VALUES, *_FIRST_ORDER),
        partial(check_slopes, oracle=slopes_by_differences, tolerance=1e-6),
    ),
    "complex": Family(write_complex, 1 / 6, _FIRST_ORDER, check_by_differences),
    "draws": Family(write_draws, 1 / 6, (VALUES, *_FIRST_ORDER), check_by_differences),
    "decompositions": Family(
        write_decompositions,
        1 / 8,
        (VALUES, *_FIRST_ORDER),
        partial(check_slopes, oracle=slopes_by_differences, tolerance=1e-6),
    ),
    "repeats": Family(
        write_repeats,
        1 / 30,
        ("reverse", "forward"),
        # A chain of decompositions stops at a repeated value, and starts again.
        partial(check_slopes, oracle=slopes_by_differences, tolerance=1e-6, may_fail=True),
    ),
    "types": Family(write_number_types, 3, (VALUES,)),
    "triangles": Family(write_triangles, 1, (VALUES, VALUES, VALUES, "reverse")),
}


class Trial(NamedTuple):
    family: str
    program: Program
    mode: str
    schedule: str

    def __repr__(self):
        return f"{self.family}, {self.mode}, {self.schedule}, {self.program}"

    def run(self):
        """Raises on a wrong answer. False if there was nothing to compare."""
        try:
            if self.mode == VALUES:
                check_schedule(self.program, self.schedule)
                return True
            return FAMILIES[self.family].check_derivative(self.program, self.mode, self.schedule)
        except lw.KernelError as error:
            # The language refuses a store to an array that shares its memory with another on some
            # paths only. A family may list more.
            allowed = getattr(self.program, "refusals", ("may or may not share",))
            if not any(reason in str(error).splitlines()[0] for reason in allowed):
                raise
            return False


def trial(family, seed):
    chooser, kind = random.Random(f"{family} {seed}"), FAMILIES[family]
    mode = chooser.choice(kind.modes)
    return Trial(family, kind.write(seed, mode != VALUES), mode, chooser.choice(kind.schedules))


def in_order():
    """Families and seeds without end, each family by its share."""
    for turn in itertools.count():
        for name, family in FAMILIES.items():
            for seed in range(int(turn * family.share), int((turn + 1) * family.share)):
                yield name, seed
