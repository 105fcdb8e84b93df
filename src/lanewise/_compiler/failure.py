"""Errors that compiled code can meet, described so that Python can raise them afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewise._errors import KernelError, Warned

MAX_PAYLOAD = 8


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        return f'  File "{self.file}", line {self.line}, in {self.function}\n    {self.text}'

    def refuse(self, problem: str) -> KernelError:
        return KernelError(f"{self.function}: {problem}\n{self}")


@dataclass(frozen=True)
class Field:
    """An exception's argument that is one of the values sent back by the failed check."""

    position: int


@dataclass(frozen=True)
class Template:
    """An exception's argument made by `str.format` from the values sent back."""

    text: str


@dataclass(frozen=True, eq=False)
class Failure:
    """`by_user` marks a `raise` or `assert`, whose arguments must arrive as they were written.

    One that `is_warning` stops the call only so that it can be run again without this check.
    """

    kind: type[BaseException]
    arguments: tuple[Any, ...]
    location: Location | None = None
    by_user: bool = False
    is_warning: bool = False

    def exception(self, function: str, payload: Sequence[Any], item: str) -> BaseException:
        """`item` is the batch position as text, or empty where there is no batch."""
        arguments = [_fill(argument, payload) for argument in self.arguments]
        where = (f" in item {item}" if item else "") + (
            f"\n{self.location}" if self.location else ""
        )
        if not self.by_user:
            return self.kind(f"{function}: {arguments[0]}{where}")
        error = self.kind(*arguments)
        if self.is_warning:
            return Warned(error, self.location)
        error.add_note(f"raised by the kernel {function}{where}")
        return error


def _fill(argument: Any, payload: Sequence[Any]) -> Any:
    if isinstance(argument, Field):
        return payload[argument.position]
    return argument.text.format(*payload) if isinstance(argument, Template) else argument
