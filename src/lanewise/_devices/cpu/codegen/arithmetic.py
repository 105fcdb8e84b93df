"""The IR's operations as LLVM instructions, on scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from lanewise._compiler import ir
from lanewise._compiler.ir import BOOL, INT, Compute, is_float
from lanewise._compiler.operations import OPERATIONS
from lanewise._devices.cpu.codegen import avx512, patches
from lanewise._devices.cpu.codegen.llvm_text import ELEMENTS, Function, Operand, Variable, constant
from lanewise._devices.cpu.target import Target


class Arithmetic:
    def __init__(self, function: Function, target: Target) -> None:
        self.f, self.target = function, target

    def compute(self, node: Compute, args: Sequence[Operand], flags: str = "") -> Operand:
        f, row = self.f, OPERATIONS[node.op]
        spelling = row.spelling(row.llvm, node)
        assert spelling is not None, f"{node.op} should have been expanded"
        if not isinstance(spelling, str):
            return cast(Operand, spelling(f, *args))
        if spelling.startswith("."):
            return cast(Operand, getattr(self, spelling[1:])(node, *args))
        if spelling.startswith("llvm."):
            return f.intrinsic(spelling.removeprefix("llvm."), *args)
        if row.result == "B":
            return f.compare(spelling.split()[1], *args)
        if len(args) == 1:
            return f.unary(spelling, args[0])
        return f.binary(f"{spelling} {flags}" if args[0].is_float else spelling, *args)

    def multiply_add(self, a: Operand, b: Operand, c: Operand, flags: str = "") -> Operand:
        if self.target.fuses:
            # LLVM's vectoriser knows only fmuladd as a reduction.
            return self.f.intrinsic("fmuladd" if flags else "fma", a, b, c, flags=flags)
        return self.f.binary(f"fadd {flags}", self.f.mul(a, b), c)

    def patch(self, node: Compute, *args: Operand) -> Operand:
        return patches.patch(self.f, node.op.removesuffix("_if"), self.target.vector_bytes, args)

    def has_avx512(self, node: Compute, a: Operand) -> Operand:
        return constant("i1", bool(a.lanes) and self.target.has("avx512f"))

    def avx512(self, node: Compute, *args: Operand) -> Operand:
        return avx512.instruction(self.f, node.op, args)

    def add_pair_products(self, node: Compute, total: Operand, a: Operand, b: Operand) -> Operand:
        """In the form that LLVM turns into one multiply-add of 16-bit pairs, such as pmaddwd."""
        f, lanes = self.f, max(total.lanes, a.lanes, b.lanes)
        count = 2 * (lanes or 1)
        x, y = (f.cast("bitcast", f.spread(v, lanes), "i16", count) for v in (a, b))
        products = f.mul(f.cast("sext", x, "i32"), f.cast("sext", y, "i32"))
        even, odd = (f.shuffle(products, products, range(first, count, 2)) for first in range(2))
        pairs = f.cast("bitcast", f.add(even, odd), "i32", lanes)
        return f.cast("bitcast", f.add(f.cast("bitcast", total, "i32"), pairs), "float")

    def add_quad_products(self, node: Compute, total: Operand, a: Operand, b: Operand) -> Operand:
        """LLVM finds the instruction only in a sum over all lanes, so it is named."""
        f, lanes = self.f, max(total.lanes, a.lanes, b.lanes)
        words = [f.bits(f.spread(x, lanes)) for x in (total, a, b)]
        width = self.target.vector_bytes // 4
        if self.target.multiplies_bytes and lanes >= width:
            name, parts = f"llvm.x86.avx512.vpdpbusd.{32 * width}", []
            for start in range(0, lanes, width):
                own = [f.shuffle(x, x, range(start, start + width)) for x in words]
                parts.append(f.call(name, "i32", own, width))
            return f.cast("bitcast", f.concatenate(parts), "float")
        result, x, y = words
        for shift in range(0, 32, 8):
            unsigned = f.binary("lshr", f.binary("shl", x, shift), 24)
            signed = f.binary("ashr", f.binary("shl", y, shift), 24)
            result = f.add(result, f.mul(unsigned, signed))
        return f.cast("bitcast", result, "float")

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
