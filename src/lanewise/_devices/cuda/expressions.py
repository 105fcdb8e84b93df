"""The IR's values and operations as C++ expressions. Each result binds as tightly as a name."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.ir import BOOL, F32, F64, INT, Compute, Const
from lanewise._compiler.operations import OPERATIONS
from lanewise._dtypes import HALVES

VALUE_TYPES = {BOOL: "bool", INT: "i64", F32: "float", F64: "double"}
ELEMENT_TYPES = {
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "u64",
    "float16": "unsigned short",
    "bfloat16": "unsigned short",
    "float32": "float",
    "float64": "double",
}
# C's own operators stand in for these helpers where the ranges show that they agree.
_WRAPPING = {"wrap_add": "+", "wrap_sub": "-", "wrap_mul": "*"}
_FLOORING = {"floor_div": "/", "floor_mod": "%"}


def bare(text: str) -> str:
    """Without the parentheses that enclose all of it."""
    depth = 0
    for position, character in enumerate(text, 1):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[1:-1] if 1 < position == len(text) else text
    return text


def call(function: str, *args: str) -> str:
    return f"{function}({', '.join(map(bare, args))})"


def math_call(function: str, type_: str, *args: str) -> str:
    return call(function + "f" * (type_ == F32), *args)


def literal(constant: Const) -> str:
    value, type_ = constant.value, constant.type
    if type_ == BOOL:
        return "true" if value else "false"
    if type_ == INT:
        text = f"-{ir.INT_MAX}LL - 1" if value == ir.INT_MIN else f"{value}LL"
    else:
        with np.errstate(over="ignore"):
            number = np.dtype(type_).type(value)
        if not math.isfinite(number):
            cast = "__uint_as_float" if type_ == F32 else "__longlong_as_double"
            return f"{cast}({int(number.view(f'u{number.itemsize}')):#x})"
        plain = not number or 1e-4 <= abs(number) < 1e16
        digits = np.format_float_positional if plain else np.format_float_scientific
        text = digits(number, trim="0") + "f" * (type_ == F32)
    return f"({text})" if text.startswith("-") else text


def convert(text: str, source: str, target: str) -> str:
    if source == target:
        return text
    return f"({text} != 0)" if target == BOOL else call(VALUE_TYPES[target], text)


def decode(raw: str, dtype: str, type_: str) -> str:
    """An element as it lies in memory, as the value that arithmetic sees."""
    if dtype in HALVES:
        return convert(call(f"from_{dtype}", raw), F32, type_)
    return convert(f"({raw} != 0)" if dtype == BOOL else raw, dtype, type_)


def encode(text: str, type_: str, dtype: str) -> str:
    if dtype in HALVES:
        return call(f"to_{dtype}", convert(text, type_, F32))
    if dtype in VALUE_TYPES:
        return convert(text, type_, dtype)
    return f"(({ELEMENT_TYPES[dtype]}){text})"


def compute(node: Compute, args: Sequence[str]) -> str:
    row, type_ = OPERATIONS[node.op], node.args[0].type
    spelling = row.spelling(row.cuda, node)
    if spelling is None:
        raise NotImplementedError(f"the operation {node.op} runs only on a CPU")
    if row.result == "*":
        return convert(args[0], type_, node.type)
    if (node.low, node.high) != (ir.INT_MIN, ir.INT_MAX):
        spelling = _WRAPPING.get(spelling, spelling)
    if all(arg.low >= 0 for arg in node.args):
        spelling = _FLOORING.get(spelling, spelling)
    spelling = spelling.replace("{f}", "f" * (type_ == F32))
    if "{" in spelling:
        return spelling.format(*args, a=bare(args[0]), b=bare(args[-1]))
    return call(spelling, *args) if spelling.isidentifier() else f"({f' {spelling} '.join(args)})"
