"""The functions that the table's cases stand for, and docs/numpy.md's lists of them.

`python -m numpy_library.listing`, run in tests/, writes those lists into the page.
"""

import ast
import builtins
import re
import textwrap
from pathlib import Path

import numpy as np
from numpy_library.packing import NAMES, cases_of
from numpy_library.table import DIFFERENCES, SECTIONS

import lanewise as lw
from lanewise._compiler.frontend import calls, registry

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
_START, _END = "<!-- from tests/numpy_library/table.py -->", "<!-- end -->"
_SCOPE = {**vars(builtins), "np": np, "lw": lw, **NAMES}
REGISTERED = calls.IMPLEMENTATIONS


def _names_of(call):
    """As it is registered, and as a reader would write it."""
    text = ast.unparse(call.func)
    if not re.fullmatch(r"[\w.]+", text) or text.partition(".")[0] not in _SCOPE:
        return f"ndarray.{call.func.attr}", f".{call.func.attr}"
    function = eval(text, dict(_SCOPE))
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return (f"ufunc.{call.func.attr}",) * 2
    return registry.name_of(function), text


def _is_listed(call):
    """A function that the case itself has made is not."""
    return not isinstance(call.func, ast.Name) or call.func.id in _SCOPE


def functions_of(case):
    for statement in reversed(ast.parse(case.text).body):
        parts = statement.value.elts if isinstance(statement.value, ast.Tuple) else [statement]
        first = [next((n for n in ast.walk(p) if isinstance(n, ast.Call)), None) for p in parts]
        first = [call for call in first if call and _is_listed(call)]
        if first:
            return list(map(_names_of, first))
    return []


def functions_by_section():
    """Each is listed in the first section that has it."""
    seen, found = set(), {}
    # That section tries the other sections' functions on masks.
    for section in sorted(SECTIONS, key=lambda section: section == "Masked selections"):
        named = dict(pair[::-1] for case in cases_of(section) for pair in functions_of(case))
        found[section] = {shown: name for shown, name in named.items() if shown not in seen}
        seen |= set(named)
    return found


def lists():
    parts = []
    for section, names in functions_by_section().items():
        if names:
            shown = ", ".join(f"`{name}`" for name in names)
            notes = [
                textwrap.fill(f"- {note}", 110, subsequent_indent="  ", break_on_hyphens=False)
                for note in DIFFERENCES.get(section, ())
            ]
            parts += [f"## {section}", textwrap.fill(shown, 110), *["\n".join(notes)] * bool(notes)]
    return "\n\n".join([_START, *parts, _END])


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition(_START)
    PAGE.write_text(before + lists() + rest.partition(_END)[2])
