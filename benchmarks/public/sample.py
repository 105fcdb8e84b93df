"""How functions are chosen, and what is held about each.

The rule: put the public functions that some named modules of a package define in the order of the
SHA-256 of their import paths, and take the first few that are eligible. One is eligible if it
takes numbers or small arrays, and returns numbers or arrays whose shapes follow from the inputs'
shapes and its options. How it is written plays no part.
"""

import hashlib
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.public.inputs import Draw


@dataclass
class Function:
    """`options` go to the call by keyword, `bound` and `bound_by_name` to `functools.partial`."""

    name: str
    signature: str
    inputs: list[Draw]
    options: dict[str, Any] = field(default_factory=dict)
    bound: tuple[Any, ...] = ()
    bound_by_name: dict[str, Any] = field(default_factory=dict)


@dataclass
class Sample:
    """`passed_over` gives the reason for each function on the way that is not eligible."""

    field: str
    modules: list[str]
    functions: list[Function]
    passed_over: dict[str, str] = field(default_factory=dict)

    @property
    def package(self) -> str:
        return self.modules[0].partition(".")[0]

    def candidates(self) -> dict[str, Callable[..., Any]]:
        """By import path, in the rule's order."""
        found = {
            f"{module}.{name}": value
            for module in self.modules
            for name, value in vars(importlib.import_module(module)).items()
            if not name.startswith("_")
            and callable(value)
            and not inspect.isclass(value)
            and (getattr(value, "__module__", None) or "").startswith(module)
            and getattr(value, "__name__", name) == name
        }
        return {
            p: found[p] for p in sorted(found, key=lambda p: hashlib.sha256(p.encode()).digest())
        }

    def chosen(self) -> list[tuple[str, Callable[..., Any], Function]]:
        """Each import path, what it names and its entry. Raises if the list breaks the rule."""
        eligible = [
            (path, value)
            for path, value in self.candidates().items()
            if path.rpartition(".")[2] not in self.passed_over
        ][: len(self.functions)]
        names = [path.rpartition(".")[2] for path, _ in eligible]
        if names != [function.name for function in self.functions]:
            raise ValueError(f"{self.package}: the rule chooses {names}")
        return [(*pair, entry) for pair, entry in zip(eligible, self.functions, strict=True)]


def numbers(count: int, results: int = 1) -> str:
    """The signature of a function of single numbers."""
    return f"{','.join(['()'] * count)}->{','.join(['()'] * results)}"
