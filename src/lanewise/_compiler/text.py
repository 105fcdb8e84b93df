"""A function's text, checked against the code that was loaded from it."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
from functools import lru_cache
from types import CodeType

from lanewise._errors import KernelError

MAX_CHARACTERS = 100_000


@lru_cache(maxsize=512)
def parse_function(text: str, first_line: int) -> ast.FunctionDef:
    indented = text[0].isspace()
    module = ast.parse("if 1:\n" + text if indented else text)
    ast.increment_lineno(module, first_line - 1 - indented)
    tree = module.body[0]
    tree = tree.body[0] if isinstance(tree, ast.If) else tree
    if not isinstance(tree, ast.FunctionDef):
        raise SyntaxError("not a function")
    return tree


@lru_cache(maxsize=4096)
def read_text(code: CodeType, file: str) -> tuple[str, int]:
    """A function's text and first line. Kept, because its file may be edited later."""
    name = code.co_name
    if name == "<lambda>" or code.co_flags & inspect.CO_COROUTINE:
        raise KernelError(
            f"a lambda or async function cannot be compiled; write the one at {file}, "
            f"line {code.co_firstlineno} with a plain def"
        )
    linecache.checkcache(file)
    try:
        # Asking inspect is slow, since it looks through every module, but it knows more loaders.
        lines = inspect.getblock(linecache.getlines(file)[code.co_firstlineno - 1 :] or [""])
        lines, first_line = (
            (lines, code.co_firstlineno) if any(lines) else inspect.getsourcelines(code)
        )
    except OSError:
        raise KernelError(
            f"{name}: its source cannot be read from {file!r}, and lanewise compiles from source; "
            "define it in a .py file or in an IPython or Jupyter cell, not through exec, "
            "`python -c` or the plain Python prompt"
        ) from None
    text = "".join(lines)
    if len(text) > MAX_CHARACTERS:
        raise KernelError(
            f"{name}: its source has {len(text)} characters, past the limit of {MAX_CHARACTERS}; "
            "use loops in place of repeated code"
        )
    try:
        current = _matches(parse_function(text, first_line), code)
    except (SyntaxError, IndexError):
        current = False
    except (RecursionError, MemoryError):
        raise KernelError(f"{name}: its expressions are nested too deeply; split them") from None
    if not current:
        raise KernelError(
            f"{name}: {file} has changed since this function was loaded from it; "
            "reload the module or restart Python"
        )
    return text, first_line


def _matches(tree: ast.FunctionDef, code: CodeType) -> bool:
    """Whether the text is still that of the loaded code."""
    if tree.name != code.co_name:
        return False
    # pytest rewrites asserts; inner scopes compile differently out of their place, and are refused.
    rewritten = any(name.startswith("@pytest") for name in code.co_names)
    inner_scopes = any(isinstance(constant, CodeType) for constant in code.co_consts)
    if rewritten or inner_scopes or any(isinstance(n, ast.Nonlocal) for n in ast.walk(tree)):
        return True
    module = compile(ast.Module([tree], []), code.co_filename, "exec", dont_inherit=True)
    compiled = (c for c in module.co_consts if isinstance(c, CodeType) and c.co_name == tree.name)
    return _fingerprint(next(compiled, code)) == _fingerprint(code)


def _fingerprint(code: CodeType) -> list[str]:
    """The names, constants, operators and jumps in order, which the code around does not affect."""
    marks: list[str] = []
    for step in dis.get_instructions(code):
        marks += ["target"] * step.is_jump_target
        if "JUMP" in step.opname or "UNARY" in step.opname:
            marks.append(step.opname)
        elif step.opname.startswith(("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "RETURN_CONST")):
            parts = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            marks += [repr(p) for p in parts if not isinstance(p, CodeType | frozenset)]
    # Private names are mangled inside a class.
    return [mark.rpartition("__")[2].strip("'") for mark in marks]
