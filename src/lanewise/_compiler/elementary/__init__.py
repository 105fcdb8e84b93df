"""The `math` functions, written once in the kernel language, so that they run on whole vectors.

Each is straight-line code: `where` picks between values that are both computed. Every variable has
the type of the argument. docs/math.md gives their errors.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from lanewise._compiler.elementary import (
    exponential,
    floats,
    logarithm,
    pairs,
    powers,
    special,
    trigonometric,
)
from lanewise._compiler.frontend.translate import Types, translate
from lanewise._compiler.ir import F32, F64, INT, Program
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.source import snapshot
from lanewise._signature import parse

_MODULES = floats, exponential, logarithm, powers, trigonometric, special
_RENAMED = {"pow": "power", "tgamma": "gamma"}
# Their float32 forms round the float64 result.
_WIDENED = special.gamma, special.lgamma


def definition(op: str, type_: str, fuses: bool = True) -> Program | None:
    """What stands for an operation on a CPU, which may have no fused multiply-add."""
    if op == "multiply_add" and not fuses:
        return _translated(pairs.unfused, "TTT", type_)
    if op == "fused" and not fuses:
        return _translated(pairs.unfused if type_ == F32 else pairs.nearly_fused, "TTT", F64)
    if OPERATIONS[op].llvm is not None:
        return None
    name = _RENAMED.get(op, op)
    function = next(getattr(module, name) for module in _MODULES if hasattr(module, name))
    return _translated(function, OPERATIONS[op].operands, F64 if function in _WIDENED else type_)


def digamma(type_: str) -> Program:
    return _translated(special.digamma, "T", type_)


@cache
def _translated(function: Any, operands: str, working: str) -> Program:
    signature = parse(",".join(["()"] * len(operands)) + "->()")
    loaded = tuple(INT if letter == "I" else working for letter in operands)
    types = Types(loaded, loaded, working, (working,))
    return translate(snapshot(function), signature, types, {})
