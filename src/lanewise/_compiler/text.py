"""A function's text, checked against the code that was loaded from it."""

from __future__ import annotations

import ast
import dis
import inspect
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType

from lanewise._compiler import origins
from lanewise._errors import KernelError

MAX_CHARACTERS = 100_000

_LAMBDA = "<lambda>"
_COUNTED = ("IS_OP", "CONTAINS_OP", "BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE", "CALL")


@lru_cache(maxsize=1024)
def as_function(node: ast.Lambda) -> ast.FunctionDef:
    body = ast.copy_location(ast.Return(node.body), node.body)
    return ast.copy_location(ast.FunctionDef(_LAMBDA, node.args, [body], [], None), node)


def _parse(text: str, first_line: int) -> ast.FunctionDef | ast.Lambda:
    indented = text[0].isspace()
    # Blank lines give it its line numbers faster than a walk of its tree does.
    above = first_line - 1 - indented
    module = ast.parse("\n" * above + ("if 1:\n" + text if indented else text))
    if above < 0:
        ast.increment_lineno(module, above)
    tree: ast.AST = module.body[0]
    tree = tree.body[0] if isinstance(tree, ast.If) else getattr(tree, "value", tree)
    if not isinstance(tree, ast.FunctionDef | ast.Lambda):
        raise SyntaxError("not a function")
    return tree


@lru_cache(maxsize=2048)
def parse_function(text: str, first_line: int) -> ast.FunctionDef:
    """The text of a lambda stands in parentheses."""
    tree = _parse(text, first_line)
    if isinstance(tree, ast.Lambda):
        return as_function(tree)
    return ast.fix_missing_locations(_Matches().visit(tree)) if "match " in text else tree


class _Matches(ast.NodeTransformer):
    """Turns a `match` whose cases are plain values into `if` and `elif`."""

    def visit_Match(self, node: ast.Match) -> ast.stmt | list[ast.stmt]:
        self.generic_visit(node)
        name, rest = f"_matched_{node.lineno}", list[ast.stmt]()
        for case in reversed(node.cases):
            test = _test_of(case.pattern, ast.Name(name, ast.Load()))
            if test is None:
                return node
            test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
            rest = [ast.copy_location(ast.If(test, case.body, rest), case.pattern)]
        start = ast.Assign([ast.Name(name, ast.Store())], node.subject)
        return [ast.copy_location(start, node), *rest]


def _test_of(pattern: ast.pattern, subject: ast.expr) -> ast.expr | None:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(value):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(value)])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
        case ast.MatchOr(patterns):
            tests = [_test_of(own, subject) for own in patterns]
            return None if None in tests else ast.BoolOp(ast.Or(), list(filter(None, tests)))
    return None


@lru_cache(maxsize=4096)
def read_text(code: CodeType, file: str) -> tuple[str, int]:
    """A function's text and first line. Kept, because its file may be edited later."""
    name = code.co_name
    if code.co_flags & inspect.CO_COROUTINE:
        raise KernelError(
            f"an async function cannot be compiled; write the one at {file}, "
            f"line {code.co_firstlineno} with a plain def"
        )
    for lines in origins.listings(code, file):
        if found := _find(code, lines):
            return found
        if not file.startswith("<"):
            raise KernelError(
                f"{name}: {file} has changed since this function was loaded from it, or a "
                "decorator has rewritten the function; reload the module or restart Python"
            )
    raise KernelError(
        f"{name}: its source cannot be read from {file!r}, and lanewise compiles from source; "
        "define it in a .py file or in an IPython or Jupyter cell, not through exec, nor at the "
        "plain prompt or by `python -c` before Python 3.13"
    )


def _find(code: CodeType, lines: list[str]) -> tuple[str, int] | None:
    name, at_its_line = code.co_name, None
    for text, first_line in _candidates(code, lines):
        if len(text) > MAX_CHARACTERS:
            raise KernelError(
                f"{name}: its source has {len(text)} characters, past the limit of "
                f"{MAX_CHARACTERS}; use loops in place of repeated code"
            )
        is_at_its_line = name != _LAMBDA and first_line == code.co_firstlineno
        if is_at_its_line and origins.is_ours_as_loaded(code.co_filename):
            return text, first_line
        try:
            if _matches(_parse(text, first_line), code):
                return text, first_line
        except (SyntaxError, IndexError):
            continue
        except (RecursionError, MemoryError):
            raise KernelError(
                f"{name}: its expressions are nested too deeply; split them"
            ) from None
        if is_at_its_line:
            at_its_line = text, first_line
    checked = origins.as_checkers_load(code, lines)
    return at_its_line if _marks_of(code) in map(_marks_of, checked) else None


def _candidates(code: CodeType, lines: list[str]) -> Iterator[tuple[str, int]]:
    """The text at the code's own line, and then its namesakes, nearest first.

    A line may hold several lambdas, and IPython's autoreload leaves line numbers stale.
    """
    line = code.co_firstlineno
    if code.co_name != _LAMBDA and line <= len(lines):
        with suppress(SyntaxError, tokenize.TokenError):
            yield "".join(inspect.getblock(lines[line - 1 :])), line
    whole = "".join(lines)
    try:
        nodes = [
            n for n in ast.walk(ast.parse(whole)) if isinstance(n, ast.Lambda | ast.FunctionDef)
        ]
    except SyntaxError:
        return
    for node in sorted(nodes, key=lambda node: abs(node.lineno - line)):
        if isinstance(node, ast.Lambda) and code.co_name == _LAMBDA:
            yield f"({ast.get_source_segment(whole, node)})", node.lineno
        elif getattr(node, "name", "") == code.co_name:
            yield "".join(lines[node.lineno - 1 : node.end_lineno]), node.lineno


def _matches(tree: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Whether the text is still that of the loaded code."""
    if getattr(tree, "name", _LAMBDA) != code.co_name:
        return False
    if any(name.startswith("@pytest") for name in code.co_names):
        # pytest has rewritten its asserts.
        return True
    # Inside a function that has its free variables, it compiles as it did in its own place.
    outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    inner = ast.copy_location(ast.Expr(tree), tree) if isinstance(tree, ast.Lambda) else tree
    if isinstance(inner, ast.FunctionDef) and inner.name not in code.co_freevars:
        outer.body[0].body = [ast.copy_location(ast.Global([inner.name]), inner)]  # type: ignore[attr-defined]
    outer.body[0].body.append(inner)  # type: ignore[attr-defined]
    (around,) = _inner_codes(compile(outer, code.co_filename, "exec", dont_inherit=True))
    own = [each for each in _inner_codes(around) if each.co_name == code.co_name]
    return _marks_of(own[-1]) == _marks_of(code)


def _inner_codes(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _marks_of(code: CodeType) -> list[str]:
    """The names, constants, operators and jumps in order, which the code around does not affect."""
    marks = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for step in dis.get_instructions(code):
        marks += ["target"] * step.is_jump_target
        if "JUMP" in step.opname or "UNARY" in step.opname:
            marks.append(step.opname)
        elif step.opname in _COUNTED:
            marks.append(f"{step.opname} {step.arg}")
        elif step.opname.startswith(("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "RETURN_CONST")):
            parts = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            marks += [repr(p) for p in parts if not isinstance(p, CodeType | frozenset)]
    marks += [mark for inner in _inner_codes(code) for mark in _marks_of(inner)]
    # Private names are mangled inside a class.
    return [mark.rpartition("__")[2].strip("'") for mark in marks]
