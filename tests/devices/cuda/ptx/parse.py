"""PTX text as functions, instructions and tables of constants."""

import re
from typing import NamedTuple

_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*\(([^)]*)\)[^{;]*\{\n(.*?)^\}", re.S | re.M
)
_TABLE = re.compile(
    r"^\.(?:global|const) .*?\.[bsuf](\d+) ([\w$]+)(?:\[(\d+)\])?(?: = \{?(.*?)\}?)?;", re.M
)
_LOCAL = re.compile(r"\.local .*?\.b8\s+(\w+)\[(\d+)\]")
_SHARED = re.compile(r"\.shared .*?\.b8\s+([\w$]+)\[(\d+)\]")
_STATEMENT = re.compile(r"(?:@(!?%?\w+)\s+)?([\w.:]+)\s*(.*)", re.S)
_DECLARATIONS = (".reg", ".local", ".shared", ".param", ".pragma")


class Instruction(NamedTuple):
    """`@%p1 add.rn.f32 a, b, c` has the guard "%p1", the name "add" and two modifiers."""

    text: str
    guard: str | None
    name: str
    modifiers: list[str]
    operands: list[str]


class Function(NamedTuple):
    """`sizes` has the bytes of each parameter."""

    parameters: list[str]
    sizes: list[int]
    results: list[str]
    instructions: list[Instruction]
    labels: dict[str, int]


class Module(NamedTuple):
    """The sizes are the bytes of the arrays that every thread, or block, has a copy of."""

    functions: dict[str, Function]
    tables: dict[str, bytes]
    local_sizes: dict[str, int]
    shared_sizes: dict[str, int]


def parse(ptx):
    text = re.sub(r"//.*", "", ptx)
    functions = {
        name: Function(_names(parameters), _sizes(parameters), _names(results), *_body(body))
        for _, results, name, parameters, body in _FUNCTION.findall(text)
    }
    tables = {name: _table(bits, *rest) for bits, name, *rest in _TABLE.findall(text)}
    sizes = ({name: int(size) for name, size in kind.findall(text)} for kind in (_LOCAL, _SHARED))
    return Module(functions, tables, *sizes)


def members(operand):
    """The parts of `{a, b}` or `(a, b)`, or a plain operand alone."""
    return [part.strip() for part in operand.strip("{}()").split(",") if part.strip()]


def _names(declarations):
    return [declaration.split()[-1].partition("[")[0] for declaration in members(declarations)]


def _sizes(declarations):
    found = (re.search(r"\.[bsuf](\d+) [^[]*(?:\[(\d+))?", text) for text in members(declarations))
    return [int(bits) // 8 * int(length or 1) for bits, length in (m.groups() for m in found)]


def _table(bits, length, numbers):
    size = int(bits) // 8
    cells = [literal(number).to_bytes(size, "little") for number in members(numbers)]
    return b"".join(cells).ljust(size * int(length or 1), b"\0")


def literal(text):
    """The bits of a number. A floating one is written as its bits, after 0f or 0d."""
    is_float = text[:2].lower() in ("0f", "0d")
    return int(text[2:], 16) if is_float else int(text.removesuffix("U"), 0) % 2**64


def _body(text):
    instructions, labels, scopes = [], {}, [{}]
    for piece in text.split(";"):
        start = re.match(r"(?:[\s{}]|[\w$]+:(?!:))*", piece)[0]
        labels.update(dict.fromkeys(re.findall(r"([\w$]+):", start), len(instructions)))
        for brace in re.findall("[{}]", start):
            scopes = [*scopes, dict(scopes[-1])] if brace == "{" else scopes[:-1]
        statement = " ".join(piece.removeprefix(start).split())
        if statement.startswith(".reg") and len(scopes) > 1:
            # A register that is declared inside braces hides one of the same name outside them.
            for name in members(statement.split(maxsplit=2)[2]):
                scopes[-1][name] = f"%{name.lstrip('%')}_{len(scopes)}"
        elif statement and not statement.startswith(_DECLARATIONS):
            instructions.append(_instruction(statement, scopes[-1]))
    return instructions, labels


def _instruction(text, renamed):
    if renamed:
        text = re.sub(r"%?\w+", lambda word: renamed.get(word[0], word[0]), text)
    guard, opcode, rest = _STATEMENT.fullmatch(text).groups()
    name, *modifiers = opcode.split(".")
    operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s]+", rest)
    return Instruction(text, guard, name, modifiers, operands)
