"""A CUDA function while it is being written: its parameters, its lines and its names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Parameter(NamedTuple):
    """`key` tells the launcher what to pass. Where the job fixes that, it is the number itself."""

    declaration: str
    dtype: str
    key: Hashable


def identifier(hint: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", hint.lower())).lstrip("0123456789_")


class Function:
    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self.lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()

    def name(self, hint: str) -> str:
        """Nothing that is built in, or that the writers name themselves, ends like this."""
        return f"{identifier(hint) or 't'}_{next(self._numbers)}"

    def parameter(self, type_: str, name: str, dtype: str, key: Hashable) -> str:
        self.parameters.append(Parameter(f"{type_} {name}", dtype, key))
        return name

    def number(self, name: str, key: Hashable) -> str:
        return self.parameter("i64", name, "int64", key)

    def pointer(self, type_: str, name: str, key: Hashable) -> str:
        return self.parameter(type_, name, "uint64", key)

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
