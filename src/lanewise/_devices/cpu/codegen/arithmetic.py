"""The IR's operations as LLVM instructions, on scalars and vectors alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise._compiler import ir
from lanewise._compiler.ir import BOOL, INT, Compute, Value, is_float
from lanewise._devices.cpu.codegen.elementary import Elementary
from lanewise._devices.cpu.codegen.llvm_text import ELEMENTS, Operand, Variable, constant

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sum": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTEGER_PREDICATES = {"lt": "slt", "le": "sle", "eq": "eq", "ne": "ne"}
_INTRINSICS = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma"}
# Windows has no float version of these.
_DOUBLE_ONLY = {"hypot", "ldexp"}
_MAX_POWER = 5000


class Arithmetic(Elementary):
    def compute(self, node: Compute, args: Sequence[Operand], flags: str = "") -> Operand:
        if node.op == "select":
            return self.f.select(*args)
        if node.op == "convert":
            return self.convert(node.args[0], args[0], node.type)
        if node.op in ir.COMPARISONS:
            predicates = _FLOAT_PREDICATES if args[0].is_float else _INTEGER_PREDICATES
            return self.f.compare(predicates[node.op], *args)
        if args[0].is_float:
            return self.on_floats(node.op, args, flags)
        return self.on_integers(node, args[0], args[-1])

    def on_floats(self, op: str, args: Sequence[Operand], flags: str) -> Operand:
        f, a, b = self.f, args[0], args[-1]
        if op in _FLOAT_INSTRUCTIONS:
            return f.binary(f"{_FLOAT_INSTRUCTIONS[op]} {flags}", a, b)
        if op in _INTRINSICS or op == "abs":
            return f.intrinsic("fabs" if op == "abs" else op, *args)
        if op == "neg":
            return f.unary("fneg", a)
        if op == "detach":
            return a
        if op == "scale":
            return f.select(f.compare("oeq", a, 0.0), 0.0, f.mul(a, b))
        if op in ("minimum", "maximum"):
            wins = f.compare("olt" if op == "minimum" else "ogt", a, b)
            return f.select(f.binary("or", wins, f.compare("uno", a, a)), a, b)
        if op in ("exp", "log"):
            return self.exp(a) if op == "exp" else self.log(a)
        if op == "from_int_bits":
            return f.cast("sitofp", f.cast("bitcast", a, "i32"), "float")
        if op == "pack_pair":
            # Adding this rounds to an integer, which is then the low bits of the sum.
            low, high = (f.cast("bitcast", f.add(x, 1.5 * 2**23), "i32") for x in args)
            packed = f.binary("or", f.binary("and", low, 0xFFFF), f.binary("shl", high, 16))
            return f.cast("bitcast", packed, "float")
        if op == "add_pair_products":
            return self.add_pair_products(*args)
        if op == "ldexp":
            power = f.intrinsic("smin", f.intrinsic("smax", b, -_MAX_POWER), _MAX_POWER)
            return self.libm(op, a.element, [a, f.cast("trunc", power, "i32")])
        if op == "exponent":
            power = f.add(f.cast("sext", self.libm("ilogb", "i32", [a]), "i64"), 1)
            finite = f.compare("olt", f.intrinsic("fabs", a), math.inf)
            return f.select(f.binary("and", finite, f.compare("one", a, 0.0)), power, 0)
        return self.libm(op, a.element, args)

    def add_pair_products(self, total: Operand, a: Operand, b: Operand) -> Operand:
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

    def on_integers(self, node: Compute, a: Operand, b: Operand) -> Operand:
        f, op = self.f, node.op
        if op in ("add", "sub", "mul"):
            # An idle lane may hold anything, so only scalars are promised not to wrap.
            bounded = (node.low, node.high) != (ir.INT_MIN, ir.INT_MAX) and not (a.lanes or b.lanes)
            return f.binary(f"{op} nsw" if bounded else op, a, b)
        if op in ("and", "or", "xor"):
            return f.binary(op, a, b)
        if op == "not":
            return f.binary("xor", a, -1)
        if op == "neg":
            return f.binary("sub", 0, a)
        if op == "abs":
            return f.intrinsic("smax", a, f.binary("sub", 0, a))
        if op in ("min", "max"):
            return f.intrinsic(f"s{op}", a, b)
        if op in ("shl", "shr"):
            return f.binary("shl" if op == "shl" else "ashr", a, f.binary("and", b, 63))
        return self.divide(node, a, b)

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

    def convert(self, source: Value, a: Operand, type_: str) -> Operand:
        f, element = self.f, ELEMENTS[type_]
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
