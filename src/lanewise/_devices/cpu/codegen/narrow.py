"""Integers that are known to fit in 32 bits, of which a register holds twice as many."""

from __future__ import annotations

from lanewise._compiler.ir import BOOL, INT, Compute, Value
from lanewise._devices.cpu.codegen.llvm_text import Operand, Variable

_ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "min", "max", "and", "or", "xor", "select"}
_OPERATIONS = _ARITHMETIC | {"lt", "le", "eq", "ne"}


def fits_32_bits(value: Value) -> bool:
    return value.type == BOOL or (value.low >= -(2**31) and value.high < 2**31)


def computes_in_32_bits(node: Compute) -> bool:
    divides = node.op in ("floordiv", "mod") and all(arg.low >= 0 for arg in node.args)
    is_integer = node.args[-1].type == INT and (divides or node.op in _OPERATIONS)
    return is_integer and all(map(fits_32_bits, (node, *node.args)))


class NarrowVariable(Variable):
    """It is read and written as 64 bits. LLVM cancels the casts against those around it."""

    def get(self) -> Operand:
        return self.function.cast("sext", super().get(), "i64")

    def set(self, value: Operand) -> None:
        super().set(self.function.cast("trunc", value, "i32"))
