"""Calls libm for the rare lanes that a vector `math` function cannot serve.

A branch would keep LLVM from vectorising the loop around it. So scalar code calls a function that
holds the branch, and names vector forms of that function, which the vectoriser puts in its place.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._devices.cpu.codegen.llvm_text import BITS, Function, Operand, Variable, i64, type_of

_PURE = "nounwind willreturn memory(none)"


def patch(f: Function, name: str, vector_bytes: int, args: Sequence[Operand]) -> Operand:
    """`args` are where to call libm, the result for the other lanes, and libm's operands."""
    element, lanes = args[1].element, max(arg.lanes for arg in args)
    name += "f" * (element == "float")
    if lanes:
        return _branch(f, name, [f.spread(arg, lanes) for arg in args])
    callee = f"patch.{name}"
    if callee not in f.declarations:
        widest = 8 * vector_bytes // BITS[element]
        forms = []
        for count in (count for count in (widest, widest // 2, widest // 4) if count > 1):
            attributes = f'alwaysinline "min-legal-vector-width"="{8 * vector_bytes}"'
            _define(f, f"{callee}.{count}", name, args, count, attributes)
            forms.append(f"_ZGV_LLVM_N{count}{'v' * len(args)}_{callee}({callee}.{count})")
        attributes = f'noinline speculatable "vector-function-abi-variant"="{",".join(forms)}"'
        _define(f, callee, name, args, 0, attributes)
    return f.call(callee, element, args, declare=None)


def _define(
    caller: Function, symbol: str, name: str, args: Sequence[Operand], lanes: int, attributes: str
) -> None:
    types = [type_of(arg.element, lanes) for arg in args]
    f = Function(f"{types[1]} @{symbol}", types, f"{_PURE} {attributes}")
    given = [Operand(arg.element, lanes, p.text) for arg, p in zip(args, f.parameters, strict=True)]
    f.close(_branch(f, name, given))
    caller.declarations |= {**f.declarations, symbol: f.text()}


def _branch(f: Function, name: str, args: Sequence[Operand]) -> Operand:
    is_rare, usual, *operands = args
    result = Variable(f, usual)
    with f.when(f.reduce("or", is_rare), rare=True):
        if usual.lanes:
            result.set(_each_lane(f, name, is_rare, usual, operands))
        else:
            result.set(f.call(name, usual.element, operands, declare=_PURE))
    return result.get()


def _each_lane(
    f: Function, name: str, is_rare: Operand, usual: Operand, operands: Sequence[Operand]
) -> Operand:
    """Through memory and one shared loop, which keeps each use short."""
    element, symbol = usual.element, f"each.{name}"
    if symbol not in f.declarations:
        loop = Function(
            f"internal i64 @{symbol}", ["i64", *["ptr"] * (2 + len(operands))], "noinline"
        )
        count, flags, results, *rows = loop.parameters
        with loop.count(count) as lane:
            place = loop.mul(lane, BITS[element] // 8)
            with loop.when(loop.compare("ne", loop.load("i8", loop.offset(flags, lane)), 0)):
                scalars = [loop.load(element, loop.offset(row, place)) for row in rows]
                loop.store(
                    loop.call(name, element, scalars, declare=_PURE), loop.offset(results, place)
                )
        loop.close(count)
        f.declarations |= {**loop.declarations, symbol: loop.text()}
    slots = [Variable(f, x) for x in (f.cast("sext", is_rare, "i8"), usual, *operands)]
    f.call(symbol, "i64", [i64(usual.lanes), *(variable.slot for variable in slots)], declare=None)
    return slots[1].get()
