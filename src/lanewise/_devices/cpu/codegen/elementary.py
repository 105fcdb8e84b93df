"""`exp` and `log` from plain arithmetic, so that they run on whole vectors.

`exp` is within 1.1 units in the last place and `log` within 0.9, as measured, subnormals too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._devices.cpu.codegen.llvm_text import Argument, Function, Operand

_LN2 = math.log(2)
_LN2_ROUNDING = 2.3190468138462996e-17  # ln 2 less the nearest double


class _Format(NamedTuple):
    bits: str
    fraction: int
    bias: int
    exp_degree: int
    log_terms: int

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is short enough to be multiplied exactly by any exponent."""
        scale = 2 ** (self.fraction - 12)
        high = math.floor(_LN2 * scale) / scale
        return high, _LN2 - high + _LN2_ROUNDING


_FORMATS = {"float": _Format("i32", 23, 127, 7, 4), "double": _Format("i64", 52, 1023, 13, 10)}


class Elementary:
    def __init__(self, function: Function, fuses: bool) -> None:
        self.f = function
        self.fuses = fuses

    def multiply_add(self, a: Operand, b: Argument, c: Argument, flags: str = "") -> Operand:
        if self.fuses:
            # LLVM's vectoriser knows only fmuladd as a reduction.
            return self.f.intrinsic("fmuladd" if flags else "fma", a, b, c, flags=flags)
        return self.f.binary(f"fadd {flags}", self.f.mul(a, b), c)

    def polynomial(self, x: Operand, coefficients: Sequence[float]) -> Operand:
        """The constant term comes first."""
        result = self.multiply_add(x, coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            result = self.multiply_add(result, x, coefficient)
        return result

    def exp(self, x: Operand) -> Operand:
        """x = k ln 2 + r, so exp(x) = 2**k exp(r), with a Taylor series for the small r."""
        f, form = self.f, _FORMATS[x.element]
        reach = (form.bias + form.fraction + 3) * _LN2
        x = f.select(f.compare("olt", x, -reach), -reach, x)
        x = f.select(f.compare("ogt", x, reach), reach, x)
        # Adding this rounds to an integer, which is then the low bits of the sum.
        magic = 1.5 * 2**form.fraction
        shifted = self.multiply_add(x, 1 / _LN2, magic)
        k = f.sub(shifted, magic)
        high, low = form.ln2
        r = self.multiply_add(k, -low, self.multiply_add(k, -high, x))
        series = [1 / math.factorial(n) for n in range(2, form.exp_degree + 1)]
        result = f.add(self.multiply_add(f.mul(r, r), self.polynomial(r, series), r), 1.0)
        magic_bits = (form.bias + form.fraction << form.fraction) + (1 << form.fraction - 1)
        power = f.sub(f.cast("bitcast", shifted, form.bits), magic_bits)
        # In two halves, since 2**k alone may overflow or be subnormal.
        half = f.binary("ashr", power, 1)
        for part in (half, f.sub(power, half)):
            bits = f.binary("shl", f.add(part, form.bias), form.fraction)
            result = f.mul(result, f.cast("bitcast", bits, x.element))
        return result

    def log(self, x: Operand) -> Operand:
        """x = 2**k (1 + m) with 1 + m near 1, and log(1 + m) = 2 atanh(m / (2 + m))."""
        f, form = self.f, _FORMATS[x.element]
        tiny = f.compare("olt", x, 2.0 ** (1 - form.bias))
        scaled = f.select(tiny, f.mul(x, 2.0**form.fraction), x)
        one = form.bias << form.fraction
        start = (form.bias - 1 << form.fraction) + int((math.sqrt(2) - 1) * 2**form.fraction)
        bits = f.add(f.cast("bitcast", scaled, form.bits), one - start)
        biased = f.cast("trunc", f.binary("lshr", bits, form.fraction), "i32")
        k = f.sub(f.cast("sitofp", biased, x.element), form.bias)
        k = f.select(tiny, f.sub(k, form.fraction), k)
        near_one = f.add(f.binary("and", bits, (1 << form.fraction) - 1), start)
        m = f.sub(f.cast("bitcast", near_one, x.element), 1.0)
        s = f.binary("fdiv", m, f.add(m, 2.0))
        square = f.mul(s, s)
        series = [2 / (2 * n + 1) for n in range(1, form.log_terms + 1)]
        half_m2 = f.mul(f.mul(m, m), 0.5)
        tail = self.multiply_add(square, self.polynomial(square, series), half_m2)
        high, low = form.ln2
        small = f.sub(self.multiply_add(s, tail, f.mul(k, low)), half_m2)
        result = self.multiply_add(k, high, f.add(m, small))
        result = f.select(f.compare("olt", x, math.inf), result, x)
        result = f.select(f.compare("olt", x, 0.0), math.nan, result)
        return f.select(f.compare("oeq", x, 0.0), -math.inf, result)
