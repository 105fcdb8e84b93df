"""Where a function's text may be found, and what type checkers have done to the function."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

# Where lanewise's own files are, and when it began to load them.
PACKAGE, IMPORTED = os.path.dirname(os.path.dirname(__file__)), time.time_ns()
# These only add checks, so a kernel is compiled from the function as it was written.
_TYPE_CHECKERS = ("beartype", "jaxtyping", "typeguard")
_MAGICS = ("run_cell_magic", "run_line_magic")


def is_ours_as_loaded(file: str) -> bool:
    """Whether it is one of lanewise's files, and has not changed since the import."""
    with suppress(OSError):
        if file.startswith(PACKAGE + os.sep):
            status = os.stat(file)
            return max(status.st_mtime_ns, status.st_ctime_ns) < IMPORTED
    return False


def listings(code: CodeType, file: str) -> Iterator[list[str]]:
    """The lines of each file or cell that may hold the function, likeliest first."""
    linecache.checkcache(file)
    # From Python 3.13 the prompt keeps what was typed, which `inspect` finds only for a function.
    typed: Any = getattr(linecache, "_getlines_from_code", lambda _: [])
    lines = linecache.getlines(file) or typed(code)
    if not lines:
        # Asking inspect is slow, since it looks through every module, but it knows more loaders.
        with suppress(OSError):
            lines = inspect.findsource(code)[0]
    if lines:
        yield lines
    elif file.startswith("<") and "IPython" in sys.modules:
        yield from (own for own in _bodies_of_magics() if code.co_name.strip("<>") in "".join(own))


def _bodies_of_magics() -> Iterator[list[str]]:
    """`%%time` and its like keep no source, but the cell that ran them has it as a string."""
    from IPython.core.inputtransformer2 import TransformerManager

    for entry in reversed(list(linecache.cache.values())):
        # A cell has no time of change, and a lazy entry has one item.
        cell = "".join(entry[2]) if len(entry) == 4 and entry[1] is None else ""
        if not any(name in cell for name in _MAGICS):
            continue
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(cell)):
                match node:
                    case ast.Call(ast.Attribute(attr=name), [*_, ast.Constant(str(body))]) if (
                        name in _MAGICS
                    ):
                        yield TransformerManager().transform_cell(body).splitlines(keepends=True)


def as_checkers_load(code: CodeType, lines: list[str]) -> Iterator[CodeType]:
    """The function's code as a type checker's import hook would make it from these lines."""
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        loader: Any = names.get("__loader__")
        if names.get("__file__") != code.co_filename or not _is_checker(type(loader).__module__):
            continue
        with suppress(SyntaxError):
            pending = [loader.source_to_code("".join(lines).encode(), code.co_filename)]
            while pending:
                found = pending.pop()
                pending += [own for own in found.co_consts if isinstance(own, CodeType)]
                if (found.co_qualname, found.co_firstlineno) == (
                    code.co_qualname,
                    code.co_firstlineno,
                ):
                    yield found


def unchecked(function: FunctionType) -> FunctionType:
    """The function inside a type checker's wrappers."""
    while isinstance(inner := getattr(function, "__wrapped__", None), FunctionType):
        is_beartyped = function.__code__.co_filename.startswith("<@beartype")
        if not is_beartyped and not _is_checker(function.__globals__.get("__name__", "")):
            break
        function = inner
    return function


def _is_checker(module: str) -> bool:
    return module.partition(".")[0] in _TYPE_CHECKERS
