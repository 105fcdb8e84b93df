"""What each PTX instruction computes, on NumPy arrays with an element for each thread.

Approximate instructions, such as `ex2.approx`, give NumPy's value and not a GPU's last bits.
"""

import ctypes
import ctypes.util
import operator
from fractions import Fraction
from functools import partial

import numpy as np
from emulator import KernelFault

_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in _KINDS.items()
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
} | {"pred": np.dtype(bool)}

_libm = ctypes.CDLL(ctypes.util.find_library("m"))
_libm.fma.restype, _libm.fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3
_libm.fmaf.restype, _libm.fmaf.argtypes = ctypes.c_float, [ctypes.c_float] * 3


class UnknownInstruction(Exception):
    """The interpreter must be taught this instruction before the kernel can be tested."""


def decode(bits, type_):
    """Registers hold 64 bits, of which a narrower type is the low part."""
    if type_ == "pred":
        return bits != 0
    return bits.astype(f"u{TYPES[type_].itemsize}", copy=False).view(TYPES[type_])


def encode(values):
    """Signed integers are sign-extended, as PTX does when it loads or converts them."""
    return (values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values).astype("u8")


def operation(name, modifiers):
    """The function from the operands' values to the result's, and the operands' types."""
    types = [each for each in modifiers if each in TYPES]
    flags = [each for each in modifiers if each not in TYPES]
    if not types:
        raise UnknownInstruction
    type_ = types[-1]
    if "ftz" in flags:
        function, operands = operation(name, [each for each in modifiers if each != "ftz"])
        return lambda *args: flushed(function(*map(flushed, args))), operands
    if name == "cvt" and len(types) == 2:
        return _conversion(TYPES[types[0]], TYPES[type_], flags), [type_]
    if len(types) > 1:
        raise UnknownInstruction
    if name == "selp" and not flags:
        return lambda a, b, c: np.where(c, a, b), [type_, type_, "pred"]
    if name == "setp" and len(flags) == 1 and flags[0] in _COMPARISONS:
        return _COMPARISONS[flags[0]], [type_] * 2
    return (_on_floats if type_[0] == "f" else _on_integers)(name, flags, type_)


def flushed(x):
    if x.dtype.kind != "f":
        return x
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


def _unordered(a, b):
    return (a != a) | (b != b)


_ORDERED = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_ORDERED["ne"] = lambda a, b: (a < b) | (a > b)
_COMPARISONS = {
    **_ORDERED,
    **{f"{n}u": lambda a, b, f=f: f(a, b) | _unordered(a, b) for n, f in _ORDERED.items()},
    "lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge,
    "nan": _unordered, "num": lambda a, b: ~_unordered(a, b),
}  # fmt: skip


def _fma(a, b, c):
    function = _libm.fmaf if a.dtype == np.float32 else _libm.fma
    return np.array(list(map(function, a.tolist(), b.tolist(), c.tolist())), a.dtype)


def _extreme(pick, sign_of_zeros):
    """PTX skips a NaN, and counts -0 as less than 0."""

    def function(a, b):
        zero = np.where(sign_of_zeros(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(a.dtype)
        return np.where((a == 0) & (b == 0), zero, pick(a, b))

    return function


# These take a rounding mode. Each comes with its number of operands, and works on fractions too.
_ROUNDED = {
    "add": (operator.add, 2), "sub": (operator.sub, 2), "mul": (operator.mul, 2),
    "div": (operator.truediv, 2), "rcp": (lambda a: 1 / a, 1),
}  # fmt: skip
_FLOATING = {
    **_ROUNDED,
    "fma": (_fma, 3), "neg": (np.negative, 1), "abs": (np.abs, 1), "sqrt": (np.sqrt, 1),
    "min": (_extreme(np.fmin, operator.or_), 2), "max": (_extreme(np.fmax, operator.and_), 2),
    "copysign": (lambda a, b: np.copysign(b, a), 2), "rsqrt": (lambda a: 1 / np.sqrt(a), 1),
    "ex2": (np.exp2, 1), "lg2": (np.log2, 1), "sin": (np.sin, 1), "cos": (np.cos, 1),
    "tanh": (np.tanh, 1),
}  # fmt: skip


def _on_floats(name, flags, type_):
    if name not in _FLOATING or type_ == "f16":
        raise UnknownInstruction
    function, count = _FLOATING[name]
    if flags in ([], ["rn"], ["approx"], ["full"]):
        return function, [type_] * count
    if flags == ["NaN"] and name in ("min", "max"):
        return lambda a, b: np.where(_unordered(a, b), np.nan, function(a, b)), [type_] * 2
    if flags in (["rz"], ["rm"], ["rp"]) and (name in _ROUNDED or name == "fma"):
        exact = (lambda a, b, c: a * b + c) if name == "fma" else function
        return partial(_directed, flags[0], function, exact), [type_] * count
    raise UnknownInstruction


def _directed(mode, nearest, exact, *args):
    """Rounds toward zero, down or up, by moving the nearest result if it is on the wrong side."""
    result = nearest(*args)
    for k in np.flatnonzero(np.isfinite([result, *args]).all(0)):
        true = exact(*(Fraction(arg[k].item()) for arg in args))
        is_down = mode == "rm" or (mode == "rz" and true > 0)
        rounded = Fraction(result[k].item())
        if rounded > true if is_down else rounded < true:
            result[k] = np.nextafter(result[k], -np.inf if is_down else np.inf)
    return result


_TO_WHOLE = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}


def _conversion(target, source, flags):
    def cast(x):
        return x.astype(target)

    def saturate(x):
        low, high = np.iinfo(target).min, np.iinfo(target).max
        whole = [0 if v != v else int(min(max(v, low), high)) for v in x.tolist()]
        return np.array(whole, target)

    if flags in ([], ["rn"]) and (target.kind == "f" or source.kind != "f"):
        return cast
    if flags == ["sat"]:
        return (lambda x: np.fmin(np.fmax(cast(x), 0), 1)) if target.kind == "f" else saturate
    if len(flags) == 1 and flags[0] in _TO_WHOLE:
        return lambda x: (cast if target.kind == "f" else saturate)(_TO_WHOLE[flags[0]](x))
    if flags in (["rz"], ["rm"], ["rp"]):
        return partial(_directed, flags[0], cast, lambda x: x)
    raise UnknownInstruction


def _remainder(a, b):
    if not b.all():
        raise KernelFault("a thread divides an integer by zero")
    return np.fmod(a, b)


def _shift_right(a, count):
    width = 8 * a.itemsize
    shifted = a >> np.minimum(count, width - 1).astype(a.dtype)
    return shifted if a.dtype.kind == "i" else shifted * (count < width)


def _shift_left(a, count):
    return (a << count.astype(a.dtype)) * (count < 8 * a.itemsize)


_INTEGER = {
    "add": (operator.add, 2), "sub": (operator.sub, 2), "mul.lo": (operator.mul, 2),
    "mad.lo": (lambda a, b, c: a * b + c, 3), "neg": (np.negative, 1), "abs": (np.abs, 1),
    "div": (lambda a, b: (a - _remainder(a, b)) // b, 2), "rem": (_remainder, 2),
    "min": (np.minimum, 2), "max": (np.maximum, 2), "and": (operator.and_, 2),
    "or": (operator.or_, 2), "xor": (operator.xor, 2), "not": (operator.invert, 1),
}  # fmt: skip


def _extract_field(width, signed, a, start, length):
    start, length = start & 255, length & 255
    field = a >> start & (1 << length) - 1
    return field - (field >> length - 1 << length) if signed and length else field


def _insert_field(width, signed, a, b, start, length):
    mask = (1 << (length & 255)) - 1 << (start & 255)
    return b & ~mask | a << (start & 255) & mask


def _permute_bytes(width, signed, a, b, choices):
    result = 0
    for k in range(4):
        choice = choices >> 4 * k
        byte = (b << 32 | a) >> 8 * (choice & 7) & 255
        result |= (255 * (byte >> 7) if choice & 8 else byte) << 8 * k
    return result


# Rare instructions, on Python's integers: (width, signed, *operands) to the result. In the list of
# operands, "t" has the instruction's type and "n" is a u32.
_BY_ELEMENT = {
    "mul.hi": (lambda width, _, a, b: a * b >> width, "tt"),
    "mad.hi": (lambda width, _, a, b, c: (a * b >> width) + c, "ttt"),
    "clz": (lambda width, _, a: width - a.bit_length(), "t"),
    "popc": (lambda width, _, a: a.bit_count(), "t"),
    "brev": (lambda width, _, a: int(f"{a:0{width}b}"[::-1], 2), "t"),
    "bfind": (lambda width, _, a: (~a if a < 0 else a).bit_length() - 1, "t"),
    "bfe": (_extract_field, "tnn"),
    "bfi": (_insert_field, "ttnn"),
    "prmt": (_permute_bytes, "ttt"),
    "shf.l.wrap": (lambda width, _, a, b, n: (b << 32 | a) << n % 32 >> 32, "ttn"),
    "shf.r.wrap": (lambda width, _, a, b, n: (b << 32 | a) >> n % 32, "ttn"),
    "shf.l.clamp": (lambda width, _, a, b, n: (b << 32 | a) << min(n, 32) >> 32, "ttn"),
    "shf.r.clamp": (lambda width, _, a, b, n: (b << 32 | a) >> min(n, 32), "ttn"),
}


def _on_integers(name, flags, type_):
    key, dtype = ".".join([name, *flags]), TYPES[type_]
    if key in _INTEGER:
        return _INTEGER[key][0], [type_] * _INTEGER[key][1]
    if key in ("shl", "shr"):
        return _shift_left if key == "shl" else _shift_right, [type_, "u32"]
    if key in ("mul.wide", "mad.wide"):
        wide = f"{type_[0]}{16 * dtype.itemsize}"
        operands = [type_, type_, wide] if name == "mad" else [type_, type_]
        return lambda a, b, c=0: a.astype(TYPES[wide]) * b + c, operands
    if key not in _BY_ELEMENT:
        raise UnknownInstruction
    function, letters = _BY_ELEMENT[key]
    function = partial(function, 8 * dtype.itemsize, dtype.kind == "i")

    def by_element(*args):
        return np.array([x % 2**64 for x in map(function, *(a.tolist() for a in args))], "u8")

    return by_element, [type_ if letter == "t" else "u32" for letter in letters]


def with_carry(name, modifiers):
    """For `add.cc`, `madc.hi` and their like: (carry, *operands) to the result and its carry."""
    *flags, type_ = modifiers
    base, halves = name.removesuffix("c"), [flag for flag in flags if flag != "cc"]
    if type_[0] not in "us" or halves not in ([["lo"], ["hi"]] if base == "mad" else [[]]):
        raise UnknownInstruction
    width = 8 * TYPES[type_].itemsize

    def function(carry, *args):
        a, b, *rest = (arg.astype(object) for arg in args)
        if base == "mad":
            a, b = a * b >> (width if halves == ["hi"] else 0), rest[0]
        a, b, carry = a % 2**width, b % 2**width, carry.astype(object) * (base != name)
        total = a - b - carry if base == "sub" else a + b + carry
        return (total % 2**width).astype("u8"), (total >> width != 0).astype("u8")

    return function, [type_] * (3 if base == "mad" else 2)
