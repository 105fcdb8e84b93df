"""AVX-512's instructions on a float's exponent, for which LLVM has no portable name."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._devices.cpu.codegen.llvm_text import BITS, Function, Operand, constant

# getmant is to give a number from 1 up to 2, and NaN for a negative operand.
_CONTROLS = {"getmant": [constant("i32", 0b1100)]}
_CURRENT_ROUNDING = constant("i32", 4)


def instruction(f: Function, name: str, args: Sequence[Operand]) -> Operand:
    """Operands of any width are padded or cut to whole registers."""
    element, lanes = args[0].element, max(arg.lanes for arg in args)
    width, count = 512 // BITS[element], lanes or 1
    intrinsic = f"llvm.x86.avx512.mask.{name}.p{'s' if element == 'float' else 'd'}.512"
    vectors, parts = [f.spread(arg, count) for arg in args], []
    for start in range(0, count, width):
        picks = [min(start + lane, count - 1) for lane in range(width)]
        operands = [f.shuffle(x, x, picks) for x in vectors]
        rest = [operands[0], constant(f"i{width}", -1), _CURRENT_ROUNDING]
        parts.append(
            f.call(intrinsic, element, [*operands, *_CONTROLS.get(name, ()), *rest], width)
        )
    whole = f.concatenate(parts)
    return f.shuffle(whole, whole, range(lanes)) if lanes else f.extract(whole, 0)
