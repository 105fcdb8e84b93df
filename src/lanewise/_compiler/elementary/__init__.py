"""The `math` functions, written once in the kernel language, so that they run on whole vectors.

`where` picks between values that are both computed, and an `if` is a constant or is rarely true.
Every variable has the type of the argument. docs/math.md gives their errors.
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
from lanewise._compiler.snapshots import snapshot
from lanewise._signature import parse

_MODULES = floats, exponential, logarithm, powers, trigonometric, special
_RENAMED = {"pow": "power", "tgamma": "gamma"}
# Their float32 forms work in float64.
_WIDENED = {"tgamma": special.rough_gamma, "lgamma": special.rough_lgamma}


def definition(op: str, type_: str, fuses: bool, avx512: bool) -> Program | None:
    """What stands for an operation, on a CPU that has or lacks fused multiply-add and AVX-512."""
    row = OPERATIONS[op]
    if op == "multiply_add" and not fuses:
        return _translated(pairs.unfused, "TTT", type_)
    if op == "fused" and not fuses:
        return _translated(pairs.unfused if type_ == F32 else pairs.nearly_fused, "TTT", F64)
    if op == "has_avx512" and not avx512:
        return _translated(_never, "T", type_)
    if row.llvm is not None:
        return None
    if type_ == F32 and op in _WIDENED:
        return _translated(_WIDENED[op], row.operands, F64)
    name = _RENAMED.get(op, op)
    function = next(getattr(module, name) for module in _MODULES if hasattr(module, name))
    return _translated(function, row.operands, type_)


def _never(_: float) -> float:
    return 0.0


def digamma(type_: str) -> Program:
    return _translated(special.digamma, "T", type_)


@cache
def _translated(function: Any, operands: str, working: str) -> Program:
    signature = parse(",".join(["()"] * len(operands)) + "->()")
    loaded = tuple(INT if letter == "I" else working for letter in operands)
    types = Types(loaded, loaded, working, (working,))
    return translate(snapshot(function), signature, types, {})
