"""Every operation of the IR, with all that the compiler knows of it in one row."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from lanewise._compiler import folding
from lanewise._compiler.ir import BOOL, F32, F64, INT, INT_MAX, INT_MIN, Compute, Value

Rule = Callable[..., Any]
Spelling = TypeVar("Spelling")

KINDS = {F32: "f", F64: "f", INT: "i", BOOL: "b"}
_EVERYTHING = INT_MIN, INT_MAX


@dataclass(frozen=True)
class Operation:
    """`operands` and `result` have a letter for each type: B is bool, I is int64, and T is any one
    type of `kinds`, which are float, integer and bool. A result of * is given by the caller.

    A spelling holds for every kind, or is a tuple with one for each.
    """

    operands: str
    result: str
    kinds: str
    # An instruction, `llvm.intrinsic`, `.method` of `Arithmetic`, or a function that takes an
    # `llvm_text.Function` and the operands. Without one, `elementary` has a function of its name.
    llvm: str | Rule | tuple[str | Rule, ...] | None = None
    # An infix sign, a function's name or a template, in which {0} is an operand and {a} is the
    # same without its parentheses. {f} is the suffix of C's float functions.
    cuda: str | tuple[str, ...] | None = None
    # The result for Python's numbers. `simplify` takes values, and gives an equal one or None.
    exact: Rule | None = None
    simplify: Rule | None = None
    # The least and the greatest integer result, from the operands' own, if nothing wraps.
    interval: Rule = lambda *_: _EVERYTHING
    # For each operand, (change, result, *operands) -> the change times the derivative by it, on
    # `partials.Term`s. With none at all, derivatives treat the result as a constant.
    partials: tuple[Rule | None, ...] = ()
    commutes: bool = False
    # Whether the operands' types and ranges alone show that it is defined for them.
    is_defined: Rule = lambda *_: True
    # Its weight in `cost.Cost`.
    steps: int = 1
    # A gradient keeps its result on the tape, and does not compute it again.
    is_taped: bool = False
    # It is worth a jump to skip it where every lane is idle.
    is_slow: bool = False
    # It is the function of this name in C's <math.h>.
    is_math: bool = False

    def spelling(self, spellings: Spelling | tuple[Spelling, ...], node: Compute) -> Spelling:
        if not isinstance(spellings, tuple):
            return spellings
        own: Spelling = spellings[self.kinds.index(KINDS[node.args[0].type])]
        return own


def interval(op: str, args: Sequence[Value]) -> tuple[int, int]:
    """Bounds on an integer operation's result."""
    low, high = OPERATIONS[op].interval(*args)
    return (low, high) if low >= INT_MIN and high <= INT_MAX else _EVERYTHING


def is_always_defined(node: Compute) -> bool:
    """Whether it may run ahead of the tests that guard it."""
    return bool(OPERATIONS[node.op].is_defined(*node.args))


def _is_shift(_: Value, count: Value) -> bool:
    return count.low >= 0 and count.high < 64


def _corners(function: Rule, a: Value, b: Value) -> tuple[int, int]:
    corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners)


def _and_interval(*args: Value) -> tuple[int, int]:
    limits = [value.high for value in args if value.low >= 0]
    return (0, min(limits)) if limits else _EVERYTHING


def _same(t: Any, *_: Any) -> Any:
    return t


def _share(t: Any, a: Any, b: Any, loses: Any) -> Any:
    """Of the derivative of a minimum or a maximum. A tie is split evenly."""
    return t.scale(a.eq(b).select(t.like(0.5), loses.select(t.like(0), 1)))


def _sign(x: Any) -> Any:
    negative = x.lt(0).select(x.like(-1), 0)
    return x.like(0).lt(x).select(1, negative)


def _by_denominator(t: Any, y: Any, a: Any, b: Any) -> Any:
    return -t.scale(y).unscale(b) if t.is_tangent else t.scale(-(y / b))


def _by_divisor(t: Any, y: Any, a: Any, b: Any) -> Any:
    return t.scale(((y - a) / b).rint())


def _by_exponent(t: Any, y: Any, a: Any, b: Any) -> Any:
    return t.scale((a.eq(0) & b.like(0).le(b)).select(0, y * a.log()))


def _over_length(t: Any, side: Any, length: Any, twice: bool = False) -> Any:
    """t * side / length. The change goes in first where the ratio alone might underflow."""
    is_tiny = side.abs().lt(length * 2.0**-60)
    ratio = is_tiny.select(t, 1).scale(side) / length
    ratio = ratio / length if twice else ratio
    return is_tiny.select(1, t).scale(length.eq(0).select(0, ratio))


def _math(name: str, *partials: Rule | None, llvm: str | None = None, **more: Any) -> Operation:
    fields: dict[str, Any] = {"steps": 8, "is_taped": True, "is_slow": True, "is_math": True}
    operands = "T" * max(len(partials), 1)
    return Operation(operands, "T", "f", llvm, name + "{f}", partials=partials, **fields | more)


def _comparison(sign: str, on_floats: str, on_integers: str, exact: Rule) -> Operation:
    llvm = f"fcmp {on_floats}", f"icmp {on_integers}"
    simplify = partial(folding.comparison, exact)
    return Operation("TT", "B", "fi", llvm, sign, exact, simplify, commutes=sign in ("==", "!="))


def _on_bits(instruction: str, operands: str) -> Operation:
    """An integer instruction on a float's own bits. An integer operand is cut to their width."""

    def llvm(f: Any, x: Any, other: Any) -> Any:
        return f.cast("bitcast", f.binary(instruction, f.bits(x), f.bits(other, x)), x.element)

    return Operation(operands, "T", "f", llvm)


def _one_plus_steps(f: Any, step: Any, count: Any) -> Any:
    one = 0x3F8 << 20 if step.element == "float" else 0x3FF << 52
    return f.cast("bitcast", f.binary("or", f.bits(count, step), one), step.element)


def _patched(operands: str) -> Operation:
    """(is_rare, usual, *operands): libm's function of the operands where that holds, or `usual`."""
    return Operation("BT" + operands, "T", "f", ".patch", simplify=folding.patch, is_slow=True)


def _extreme(predicate: str, f: Any, a: Any, b: Any) -> Any:
    return f.select(f.binary("or", f.compare(predicate, a, b), f.compare("uno", a, a)), a, b)


# At a kink, a derivative is PyTorch's choice. Its factors are in an order that overflows or
# underflows on the way only where PyTorch's does.
# fmt: off
OPERATIONS: dict[str, Operation] = {
    # Integers wrap.
    "add": Operation(
        "TT", "T", "fi", ("fadd", ".wrapping"), ("+", "wrap_add"), operator.add, folding.plus_zero,
        lambda a, b: (a.low + b.low, a.high + b.high), (_same, _same), commutes=True),
    "sub": Operation(
        "TT", "T", "fi", ("fsub", ".wrapping"), ("-", "wrap_sub"), operator.sub, folding.difference,
        lambda a, b: (a.low - b.high, a.high - b.low), (_same, lambda t, *_: -t)),
    "mul": Operation(
        "TT", "T", "fi", ("fmul", ".wrapping"), ("*", "wrap_mul"), operator.mul, folding.times_one,
        partial(_corners, operator.mul),
        (lambda t, y, a, b: t.scale(b), lambda t, y, a, b: t.scale(a)), commutes=True),
    "neg": Operation(
        "T", "T", "fi", ("fneg", lambda f, a: f.binary("sub", 0, a)),
        ("(-{0})", "wrap_sub(0, {a})"), operator.neg, partial(folding.twice, "neg"),
        lambda a: (-a.high, -a.low), (lambda t, *_: -t,)),
    "abs": Operation(
        "T", "T", "fi", ("llvm.fabs", lambda f, a: f.intrinsic("smax", a, f.binary("sub", 0, a))),
        ("fabs{f}", "wrap_abs"), abs, lambda a: a if a.low >= 0 else None,
        lambda a: (0, max(abs(a.low), abs(a.high))), (lambda t, y, x: t.scale(_sign(x)),)),
    # An addition that may be fused with a product in its second operand.
    "sum": Operation("TT", "T", "f", "fadd", "+", partials=(_same, _same)),
    "fma": Operation(
        "TTT", "T", "f", "llvm.fma", "fma{f}",
        partials=(lambda t, y, a, b, c: t.scale(b), lambda t, y, a, b, c: t.scale(a), _same)),
    "div": Operation(
        "TT", "T", "f", "fdiv", "/", operator.truediv, folding.times_one, is_taped=True,
        partials=(lambda t, y, a, b: t.unscale(b), _by_denominator)),
    # These round down. The divisor is not 0, and INT_MIN // -1 wraps.
    "floordiv": Operation(
        "TT", "T", "i", ".divide", "floor_div", lambda a, b: a // b if b else 0, folding.times_one,
        lambda a, b: _corners(operator.floordiv, a, b) if b.low > 0 else _EVERYTHING,
        is_defined=lambda a, b: b.low > 0, is_slow=True),
    "mod": Operation(
        "TT", "T", "i", ".divide", "floor_mod", lambda a, b: a % b if b else 0, None,
        lambda a, b: (0, max(b.high - 1, 0)) if b.low >= 0 else _EVERYTHING,
        is_defined=lambda a, b: b.low > 0, is_slow=True),
    "min": Operation(
        "TT", "T", "i", "llvm.smin", "lesser", min, partial(folding.extreme, min),
        partial(_corners, min)),
    "max": Operation(
        "TT", "T", "i", "llvm.smax", "greater", max, partial(folding.extreme, max),
        partial(_corners, max)),
    # These give NaN if either operand is.
    "minimum": Operation(
        "TT", "T", "f", partial(_extreme, "olt"), "minimum",
        partials=(lambda t, y, a, b: _share(t, a, b, b.lt(a)),
                  lambda t, y, a, b: _share(t, a, b, a.lt(b)))),
    "maximum": Operation(
        "TT", "T", "f", partial(_extreme, "ogt"), "maximum",
        partials=(lambda t, y, a, b: _share(t, a, b, a.lt(b)),
                  lambda t, y, a, b: _share(t, a, b, b.lt(a)))),

    "and": Operation(
        "TT", "T", "ib", "and", ("&", "&&"), operator.and_, partial(folding.logical, True),
        _and_interval),
    "or": Operation(
        "TT", "T", "ib", "or", ("|", "||"), operator.or_, partial(folding.logical, False)),
    "xor": Operation("TT", "T", "ib", "xor", ("^", "!="), operator.xor),
    "not": Operation(
        "T", "T", "ib", lambda f, a: f.binary("xor", a, -1), ("(~{0})", "(!{0})"),
        lambda a: not a if isinstance(a, bool) else ~a, partial(folding.twice, "not")),
    # These shift by 0 to 63, and shr keeps the sign.
    "shl": Operation(
        "TT", "T", "i", lambda f, a, b: f.binary("shl", a, f.binary("and", b, 63)),
        "i64((u64){0} << {1})", lambda a, b: a << (b & 63), folding.plus_zero,
        is_defined=_is_shift),
    "shr": Operation(
        "TT", "T", "i", lambda f, a, b: f.binary("ashr", a, f.binary("and", b, 63)), ">>",
        lambda a, b: a >> (b & 63), folding.plus_zero, is_defined=_is_shift),

    # Only ne holds for NaN.
    "lt": _comparison("<", "olt", "slt", operator.lt),
    "le": _comparison("<=", "ole", "sle", operator.le),
    "eq": _comparison("==", "oeq", "eq", operator.eq),
    "ne": _comparison("!=", "une", "ne", operator.ne),
    "select": Operation(
        "BTT", "T", "fib", lambda f, *args: f.select(*args), "({0} ? {1} : {2})",
        lambda c, a, b: a if c else b, folding.select,
        lambda c, a, b: (min(a.low, b.low), max(a.high, b.high)),
        (None, lambda t, y, c, *_: c.select(t, 0), lambda t, y, c, *_: c.select(0, t))),
    # To bool is `!= 0`. A float that becomes an integer is in range.
    "convert": Operation(
        "T", "*", "fib", ".convert", "convert", partials=(_same,),
        is_defined=lambda a: KINDS[a.type] != "f",
        interval=lambda a: (0, 1) if a.type == BOOL else _EVERYTHING),

    # The operand, with no derivative.
    "detach": Operation("T", "T", "f", lambda f, a: a, "{0}"),
    # The first operand, with the derivative of the two together.
    "attach": Operation("TT", "T", "f", lambda f, a, b: a, "{0}", partials=(_same, _same)),
    # The first operand. `derivatives.splitting` reads the second, and takes these out.
    **dict.fromkeys(("turn", "open", "collect"), Operation(
        "TT", "T", "f", lambda f, a, b: a, "{0}", partials=(_same, lambda t, *_: t.like(0)))),
    # t * p, but 0 where t is 0 even if p is not finite. So an infinity on a path that nothing
    # depends on does no harm to a gradient.
    "scale": Operation(
        "TT", "T", "f", lambda f, t, p: f.select(f.compare("oeq", t, 0.0), 0.0, f.mul(t, p)),
        "scale", simplify=folding.scaled,
        partials=(lambda t, y, a, b: t.scale(b), lambda t, y, a, b: a.scale(t))),
    # Whether an adjoint is not zero. A further derivative takes it to hold.
    "is_needed": Operation("T", "B", "f", lambda f, t: f.compare("une", t, 0.0), "({0} != 0)"),
    # As `scale`, for t / p.
    "unscale": Operation(
        "TT", "T", "f",
        lambda f, t, p: f.select(f.compare("oeq", t, 0.0), 0.0, f.binary("fdiv", t, p)),
        "unscale", simplify=folding.scaled, is_taped=True,
        partials=(lambda t, y, a, b: t.unscale(b), lambda t, y, a, b: -y.scale(t).unscale(b))),

    "ldexp": Operation(
        "TI", "T", "f", None, "ldexp{f}({a}, power_of_two({b}))", is_taped=True, is_slow=True,
        partials=(lambda t, y, x, power: t.ldexp(power), None)),
    # 1 + step * count, for the spacing of floats from 1 to 2, and a count that stays below 2. It
    # ends a random draw, and stands for all of its cost.
    "one_plus_steps": Operation(
        "TI", "T", "f", _one_plus_steps, "(1 + {0} * {1})", steps=8, is_taped=True),
    # The exponent that frexp gives.
    "exponent": Operation(
        "T", "I", "f", None, "exponent", interval=lambda x: (-1100, 1100), is_taped=True,
        is_slow=True),
    # floor(log2(x)) of a positive normal number, and 2**k for a whole k where that is normal.
    "logb": Operation("T", "T", "f", None, "logb{f}", steps=3),
    "power_of_two": Operation("T", "T", "f", None, "ldexp{f}(1.0{f}, (int){0})", steps=2),
    "floor": _math("floor", llvm="llvm.floor"),
    "ceil": _math("ceil", llvm="llvm.ceil"),
    "trunc": _math("trunc", llvm="llvm.trunc"),
    "rint": _math("rint", llvm="llvm.rint"),
    "sqrt": _math("sqrt", lambda t, y, x: t.scale(0.5 / y), llvm="llvm.sqrt", is_slow=False),
    "copysign": _math(
        "copysign", lambda t, y, a, b: t.scale(_sign(a) * _sign(y)), lambda t, *_: t.scale(0),
        llvm="llvm.copysign"),
    "nextafter": _math("nextafter", _same, lambda t, *_: t.like(0)),
    "fmod": _math("fmod", _same, _by_divisor),
    "remainder": _math("remainder", _same, _by_divisor),
    "cbrt": _math("cbrt", lambda t, y, x: t.scale(1 / 3 / (y * y))),
    "hypot": _math(
        "hypot", lambda t, y, a, b: _over_length(t, a, y),
        lambda t, y, a, b: _over_length(t, b, y)),
    "pow": _math("pow", lambda t, y, a, b: t.scale(b.scale(a.pow(b - 1))), _by_exponent, steps=48),
    "exp": _math("exp", lambda t, y, x: t.scale(y)),
    "exp2": _math("exp2", lambda t, y, x: t.scale(y) * math.log(2)),
    "expm1": _math("expm1", lambda t, y, x: t.scale(x.exp())),
    "log": _math("log", lambda t, y, x: t.unscale(x)),
    "log2": _math("log2", lambda t, y, x: t.unscale(x * math.log(2))),
    "log10": _math("log10", lambda t, y, x: t.unscale(x * math.log(10))),
    "log1p": _math("log1p", lambda t, y, x: t.unscale(x + 1)),
    "sin": _math("sin", lambda t, y, x: t.scale(x.cos())),
    "cos": _math("cos", lambda t, y, x: t.scale(-x.sin())),
    "tan": _math("tan", lambda t, y, x: t.scale(y * y + 1)),
    "asin": _math("asin", lambda t, y, x: t.scale(1 / ((1 - x) * (1 + x)).sqrt())),
    "acos": _math("acos", lambda t, y, x: t.scale(-1 / ((1 - x) * (1 + x)).sqrt())),
    "atan": _math("atan", lambda t, y, x: t.unscale(x * x + 1)),
    "atan2": _math(
        "atan2", lambda t, y, a, b: _over_length(t, b, a.hypot(b), twice=True),
        lambda t, y, a, b: _over_length(t, -a, a.hypot(b), twice=True)),
    "sinh": _math("sinh", lambda t, y, x: t.scale(x.cosh())),
    "cosh": _math("cosh", lambda t, y, x: t.scale(x.sinh())),
    "tanh": _math("tanh", lambda t, y, x: t.scale(1 - y * y)),
    "asinh": _math("asinh", lambda t, y, x: t.unscale(x.hypot(1))),
    "acosh": _math("acosh", lambda t, y, x: t.unscale((x - 1).sqrt() * (x + 1).sqrt())),
    "atanh": _math("atanh", lambda t, y, x: t.scale(1 / ((1 - x) * (1 + x)))),
    "erf": _math("erf", lambda t, y, x: t.scale((-(x * x)).exp() * (2 / math.sqrt(math.pi)))),
    "erfc": _math("erfc", lambda t, y, x: t.scale((-(x * x)).exp() * (-2 / math.sqrt(math.pi)))),
    "tgamma": _math("tgamma", lambda t, y, x: t.scale(y * x.digamma()), steps=200),
    "lgamma": _math("lgamma", lambda t, y, x: t.scale(x.digamma()), steps=200),

    # `elementary` is written with these, for a CPU. Both are a * b + c. The first rounds once only
    # where that costs nothing, and the second always does, or very nearly, for finite operands.
    "multiply_add": Operation("TTT", "T", "f", "llvm.fma", "fma{f}"),
    "fused": Operation("TTT", "T", "f", "llvm.fma"),
    "bits_and": _on_bits("and", "TI"),
    "bits_or": _on_bits("or", "TI"),
    "bits_add": _on_bits("add", "TI"),
    "bits_shl": _on_bits("shl", "TI"),
    "bits_shr": _on_bits("lshr", "TI"),
    "bits_xor": _on_bits("xor", "TT"),
    "bits_sub": _on_bits("sub", "TT"),
    "has_bits": Operation(
        "TI", "B", "f",
        lambda f, x, mask: f.compare("ne", f.binary("and", f.bits(x), f.bits(mask, x)), 0)),
    # Whether the three instructions below may be used on it. LLVM's vectoriser cannot work with
    # them, so scalars do without. They change no result.
    "has_avx512": Operation("T", "B", "f", ".has_avx512"),
    "getexp": Operation("T", "T", "f", ".avx512"),
    "getmant": Operation("T", "T", "f", ".avx512"),
    "scalef": Operation("TT", "T", "f", ".avx512"),
    **{f"{name}_if": _patched("T") for name in ("sin", "cos", "tan", "lgamma")},
    **{f"{name}_if": _patched("TT") for name in ("fmod", "remainder")},

    # See `primitives`. The search uses these, on a CPU only.
    "add_pair_products": Operation("TTT", "T", "f", ".add_pair_products"),
    "add_quad_products": Operation("TTT", "T", "f", ".add_quad_products"),
    "from_int_bits": Operation(
        "T", "T", "f", lambda f, a: f.cast("sitofp", f.cast("bitcast", a, "i32"), "float")),
}
# fmt: on

UNARY_MATH, BINARY_MATH = (
    frozenset(name for name, row in OPERATIONS.items() if row.is_math and row.operands == operands)
    for operands in ("T", "TT")
)
