"""The IR's operations as LLVM instructions, on scalars and vectors alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from lanewise._compiler import ir
from lanewise._compiler.ir import BOOL, INT, Compute, is_float
from lanewise._compiler.operations import OPERATIONS
from lanewise._devices.cpu.codegen.elementary import Elementary
from lanewise._devices.cpu.codegen.llvm_text import ELEMENTS, Operand, Variable, constant

# Windows has no float version of these.
_DOUBLE_ONLY = {"hypot", "ldexp"}
_MAX_POWER = 5000


class Arithmetic(Elementary):
    def compute(self, node: Compute, args: Sequence[Operand], flags: str = "") -> Operand:
        f, row = self.f, OPERATIONS[node.op]
        spelling = row.spelling(row.llvm, node)
        assert spelling is not None, f"{node.op} should have been expanded"
        if not isinstance(spelling, str):
            return cast(Operand, spelling(f, *args))
        if spelling.startswith("."):
            return cast(Operand, getattr(self, spelling[1:])(node, *args))
        if spelling == "libm":
            return self.libm(node.op, args[0].element, args)
        if spelling.startswith("llvm."):
            return f.intrinsic(spelling.removeprefix("llvm."), *args)
        if row.result == "B":
            return f.compare(spelling.split()[1], *args)
        if len(args) == 1:
            return f.unary(spelling, args[0])
        return f.binary(f"{spelling} {flags}" if args[0].is_float else spelling, *args)

    def elementary(self, node: Compute, a: Operand) -> Operand:
        return self.exp(a) if node.op == "exp" else self.log(a)

    def pack_pair(self, node: Compute, *args: Operand) -> Operand:
        f = self.f
        # Adding this rounds to an integer, which is then the low bits of the sum.
        low, high = (f.cast("bitcast", f.add(x, 1.5 * 2**23), "i32") for x in args)
        packed = f.binary("or", f.binary("and", low, 0xFFFF), f.binary("shl", high, 16))
        return f.cast("bitcast", packed, "float")

    def ldexp(self, node: Compute, a: Operand, b: Operand) -> Operand:
        f = self.f
        power = f.intrinsic("smin", f.intrinsic("smax", b, -_MAX_POWER), _MAX_POWER)
        return self.libm("ldexp", a.element, [a, f.cast("trunc", power, "i32")])

    def exponent(self, node: Compute, a: Operand) -> Operand:
        f = self.f
        power = f.add(f.cast("sext", self.libm("ilogb", "i32", [a]), "i64"), 1)
        finite = f.compare("olt", f.intrinsic("fabs", a), math.inf)
        return f.select(f.binary("and", finite, f.compare("one", a, 0.0)), power, 0)

    def add_pair_products(self, node: Compute, total: Operand, a: Operand, b: Operand) -> Operand:
        """In the form that LLVM turns into one multiply-add of 16-bit pairs, such as pmaddwd."""
        f, lanes = self.f, max(total.lanes, a.lanes, b.lanes)
        count = 2 * (lanes or 1)
        x, y = (f.cast("bitcast", f.spread(v, lanes), "i16", count) for v in (a, b))
        products = f.mul(f.cast("sext", x, "i32"), f.cast("sext", y, "i32"))
        even, odd = (f.shuffle(products, products, range(first, count, 2)) for first in range(2))
        pairs = f.cast("bitcast", f.add(even, odd), "i32", lanes)
        return f.cast("bitcast", f.add(f.cast("bitcast", total, "i32"), pairs), "float")

    def libm(self, name: str, element: str, args: Sequence[Operand]) -> Operand:
        f, lanes = self.f, max(arg.lanes for arg in args)
        if lanes:
            each = ([f.extract(arg, lane) for arg in args] for lane in range(lanes))
            return f.gather([self.libm(name, element, scalars) for scalars in each])
        if name in _DOUBLE_ONLY and element == "float":
            wide = [f.cast("fpext", arg, "double") if arg.is_float else arg for arg in args]
            return f.cast("fptrunc", self.libm(name, "double", wide), "float")
        name += "f" if args[0].element == "float" else ""
        return f.call(name, element, args, declare="nounwind willreturn memory(none)")

    def wrapping(self, node: Compute, a: Operand, b: Operand) -> Operand:
        # An idle lane may hold anything, so only scalars are promised not to wrap.
        bounded = (node.low, node.high) != (ir.INT_MIN, ir.INT_MAX) and not (a.lanes or b.lanes)
        return self.f.binary(f"{node.op} nsw" if bounded else node.op, a, b)

    def divide(self, node: Compute, a: Operand, b: Operand) -> Operand:
        f, (dividend, divisor), wants_rest = self.f, node.args, node.op == "mod"
        if divisor.low == divisor.high > 0 and divisor.low.bit_count() == 1:
            shift = divisor.low.bit_length() - 1
            return f.binary("and", a, divisor.low - 1) if wants_rest else f.binary("ashr", a, shift)
        # The hardware traps on 0, which an idle lane may hold, and on INT_MIN / -1.
        safe = f.select(f.compare("ule", f.add(b, 1), 1), 1, b)
        if dividend.low >= 0 and divisor.low >= 0:
            return f.binary("urem" if wants_rest else "udiv", a, safe)
        rest = f.binary("srem", a, safe)
        signs_differ = f.compare("slt", f.binary("xor", rest, b), 0)
        rounded_up = f.binary("and", f.compare("ne", rest, 0), signs_differ)
        if wants_rest:
            return f.select(rounded_up, f.add(rest, b), rest)
        quotient = f.add(f.binary("sdiv", a, safe), f.cast("sext", rounded_up, "i64"))
        return f.select(f.compare("eq", b, -1), f.binary("sub", 0, a), quotient)

    def convert(self, node: Compute, a: Operand) -> Operand:
        f, source, type_, element = self.f, node.args[0], node.type, ELEMENTS[node.type]
        if type_ == BOOL:
            return f.compare("une" if a.is_float else "ne", a, 0)
        if source.type == BOOL:
            return f.cast("zext" if type_ == INT else "uitofp", a, element)
        if type_ == INT:
            return f.unary("freeze", f.cast("fptosi", a, element))
        if is_float(source.type):
            return f.cast("fpext" if element == "double" else "fptrunc", a, element)
        # Before AVX-512, only 32-bit integers convert as a vector.
        narrow = f.cast("trunc", a, "i32")
        if source.low >= -(2**31) and source.high < 2**31:
            return f.cast("sitofp", narrow, element)
        if not a.lanes:
            return f.cast("sitofp", a, element)
        result = Variable(f, constant(element, 0), a.lanes)
        is_wide = f.compare("ugt", f.add(a, 2**31), 2**32 - 1)
        for wide in f.either(f.reduce("or", is_wide), rare=True):
            result.set(f.cast("sitofp", a if wide else narrow, element))
        return result.get()
