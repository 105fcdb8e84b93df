"""Every case of the table, against NumPy and SciPy running the same text."""

from itertools import chain

import numpy as np
import pytest
from forcing import forcing
from numpy_library import listing
from numpy_library.packing import Pack, cases_of, compiling_quickly, operands
from numpy_library.table import DIFFERENCES, SECTIONS

from lanewise._compiler import pipeline

# These modules have their own tests and pages.
ELSEWHERE = (".linalg.", ".complex", ".random")
# A longer kernel takes more than its share of time to compile.
PER_KERNEL = 14


def samples(dtype=np.float64):
    sizes = {"plain": (3, 5), "ties": (4, 4), "nan": (3, 6), "inf": (3, 6), "positive": (2, 3)}
    found = {kind: operands(kind, *shape, dtype) for kind, shape in sizes.items()}
    return found | {f"{m}x{n}": operands("plain", m, n, dtype) for m, n in [(2, 0), (0, 2), (1, 1)]}


def packs(cases, **options):
    return [Pack(cases[k : k + PER_KERNEL], **options) for k in range(0, len(cases), PER_KERNEL)]


def first_of_each(section):
    """Enough of its cases to call each function."""
    seen, found = set(), []
    for case in cases_of(section):
        names = set(listing.functions_of(case))
        found += [case] * (not names <= seen or section == "Masked selections")
        seen |= names
    return found


def test_every_function_has_a_case():
    covered = {name for own in listing.functions_by_section().values() for name in own.values()}
    wanted = {
        name
        for name, found in listing.REGISTERED.items()
        if name.startswith(("numpy.", "scipy.", "ndarray.", "ufunc.", "lanewise."))
        and not name.startswith(("lanewise._", "ndarray.<"))
        and not any(
            p in getattr(found.function, "func", found.function).__module__ for p in ELSEWHERE
        )
    }
    assert len(wanted) > 400
    assert wanted - covered == set()
    assert None not in covered


def test_the_page_lists_the_table():
    assert DIFFERENCES.keys() <= SECTIONS.keys()
    assert listing.lists() in listing.PAGE.read_text(), "run python -m numpy_library.listing"


@pytest.mark.parametrize("section", SECTIONS)
def test_each_function(section, monkeypatch):
    # The soak tests check the IR of these cases after each pass.
    monkeypatch.setattr(pipeline, "after_each_pass", [])
    with compiling_quickly():
        assert [
            d for pack in packs(first_of_each(section)) for d in pack.differences(samples())
        ] == []


def test_the_gradient_of_a_case_from_each_section():
    cases = [[case for case in cases_of(name) if not case.is_flat][-1] for name in SECTIONS]
    with compiling_quickly():
        assert [wrong for pack in packs(cases) for wrong in pack.wrong_derivatives()] == []


@pytest.mark.soak
@pytest.mark.parametrize("section", SECTIONS)
class TestEveryCase:
    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_values_types_and_errors(self, section, dtype):
        with compiling_quickly():
            found = [pack.differences(samples(dtype)) for pack in packs(cases_of(section))]
        assert list(chain(*found)) == []

    def test_results_share_cells_with_inputs_only_as_in_numpy(self, section):
        given = {"plain": operands("plain"), "positive": operands("positive", 2, 3)}
        with compiling_quickly():
            found = [pack.differences(given) for pack in packs(cases_of(section), overwrites=True)]
        assert list(chain(*found)) == []

    def test_derivatives(self, section):
        pack = Pack([case for case in cases_of(section) if not case.is_flat])
        with compiling_quickly():
            assert pack.wrong_derivatives(("forward", "reverse")) == []

    @pytest.mark.parametrize(("schedule", "m", "n"), [("across", 3, 6), ("within", 2, 40)])
    def test_optimised(self, section, schedule, m, n):
        given = {kind: operands(kind, m, n) for kind in ("plain", "ties", "nan")}
        with forcing(schedule=schedule):
            found = [own.differences(given, (9,)) for own in packs(cases_of(section), cells=4000)]
        assert list(chain(*found)) == []
