"""Between an element as it lies in memory and the value that arithmetic sees."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise._compiler.ir import BOOL, INT
from lanewise._devices.cpu.codegen.llvm_text import ELEMENTS, Function, Operand
from lanewise._dtypes import FLOATS, ITEMSIZE

_FLOAT_INFINITY = 0x7F800000


@dataclass(frozen=True)
class Storage:
    """Half types are kept as 16-bit integers: LLVM's own would call helpers that may be absent."""

    dtype: str
    type: str
    swapped: bool = False
    converts_half: bool = False

    @property
    def size(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def raw(self) -> str:
        """The LLVM type that is loaded and stored."""
        is_plain_float = self.dtype in ("float32", "float64") and not self.swapped
        return ELEMENTS[self.dtype] if is_plain_float else f"i{8 * self.size}"

    def decode(self, f: Function, raw: Operand) -> Operand:
        element = ELEMENTS[self.type]
        raw = f.intrinsic("bswap", raw) if self.swapped else raw
        if self.dtype in FLOATS:
            value = self._decode_float(f, raw)
            return f.cast("fpext" if element == "double" else "fptrunc", value, element)
        if BOOL in (self.dtype, self.type):
            raw = f.compare("ne", raw, 0)
        signed = self.dtype.startswith("int")
        if self.type in (BOOL, INT):
            return f.cast("sext" if signed else "zext", raw, element)
        return f.cast("sitofp" if signed else "uitofp", raw, element)

    def encode(self, f: Function, value: Operand) -> Operand:
        if self.dtype in FLOATS:
            raw = f.cast("bitcast", self._encode_float(f, value), self.raw)
        elif self.dtype == BOOL:
            raw = f.cast("zext", f.compare("ne", value, 0), "i8")
        else:
            raw = f.cast("zext" if value.element == "i1" else "trunc", value, self.raw)
        return f.intrinsic("bswap", raw) if self.swapped else raw

    def _decode_float(self, f: Function, raw: Operand) -> Operand:
        if self.dtype in ELEMENTS:
            return f.cast("bitcast", raw, ELEMENTS[self.dtype])
        if self.dtype == "float16" and self.converts_half:
            return f.cast("fpext", f.cast("bitcast", raw, "half"), "float")
        bits = f.binary("shl", f.cast("zext", raw, "i32"), 16)
        if self.dtype == "bfloat16":
            return f.cast("bitcast", bits, "float")
        # Moved into place, the bits are the number times 2**-112, subnormal or not.
        moved = f.binary("lshr", f.binary("and", bits, 0x7FFF0000), 3)
        size = f.cast("bitcast", f.mul(f.cast("bitcast", moved, "float"), 2.0**112), "i32")
        is_special = f.compare("uge", moved, 0x7C00 << 13)
        size = f.select(is_special, f.binary("or", moved, _FLOAT_INFINITY), size)
        return f.cast("bitcast", f.binary("or", size, f.binary("and", bits, -(2**31))), "float")

    def _encode_float(self, f: Function, value: Operand) -> Operand:
        if self.dtype == "float64":
            return f.cast("fpext", value, "double")
        value = f.cast("fptrunc", value, "float")
        if self.dtype == "float32":
            return value
        if self.dtype == "float16" and self.converts_half:
            return f.cast("fptrunc", value, "half")
        bits, is_nan = f.cast("bitcast", value, "i32"), f.compare("uno", value, value)
        if self.dtype == "bfloat16":
            return f.cast("trunc", f.select(is_nan, 0x7FC0, _round_off(f, bits, 16)), "i16")
        size = f.intrinsic("fabs", value)
        normal = _round_off(f, f.sub(f.cast("bitcast", size, "i32"), 112 << 23), 13)
        # Beside 0.5, a float's last bit is worth that of a subnormal float16.
        subnormal = f.sub(f.cast("bitcast", f.add(size, 0.5), "i32"), 126 << 23)
        half = f.select(
            f.compare("olt", size, 2.0**-14), subnormal, f.intrinsic("umin", normal, 0x7C00)
        )
        sign = f.binary("and", f.binary("lshr", bits, 16), 0x8000)
        return f.cast("trunc", f.binary("or", f.select(is_nan, 0x7E00, half), sign), "i16")


def _round_off(f: Function, bits: Operand, count: int) -> Operand:
    """Drop the low `count` bits, to nearest and ties to even."""
    odd = f.binary("and", f.binary("lshr", bits, count), 1)
    return f.binary("lshr", f.add(f.add(bits, 2 ** (count - 1) - 1), odd), count)
