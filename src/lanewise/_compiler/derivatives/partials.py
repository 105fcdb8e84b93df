"""The derivative of each operation, for both modes. At a kink it is PyTorch's choice."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import Compute, Const, Value

_LOG_BASES = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


def times_partial(
    builder: Builder, node: Compute, position: int, change: Value, get: Callable[[Value], Value]
) -> Value:
    """`change` times the derivative of `node` by one operand. `get` fetches a value of the program.

    A change of 0 gives 0, so that an infinity on a path that nothing depends on does no harm.
    """
    op, name, zero = builder.op, node.op, Const(0, change.type)
    if name in ("add", "sum", "convert") or (
        position == 0 and name in ("sub", "fmod", "remainder")
    ):
        return change
    if name in ("sub", "neg"):
        return op("neg", change)
    if name == "select":
        return builder.select(
            get(node.args[0]), *((change, zero) if position == 1 else (zero, change))
        )
    if name == "ldexp":
        return op("ldexp", change, get(node.args[1]), type_=node.type)
    if name == "nextafter":
        return zero if position else change
    if name == "fma":
        return change if position == 2 else op("scale", change, get(node.args[1 - position]))
    if name == "scale" and position == 1:
        return op("scale", get(node.args[0]), change)
    if name in ("mul", "scale"):
        return op("scale", change, get(node.args[1 - position]))
    if len(node.args) == 2:
        return op("scale", change, _binary(builder, node, position, get))
    return op("scale", change, _unary(builder, name, lambda: get(node.args[0]), lambda: get(node)))


def _sign(builder: Builder, x: Value) -> Value:
    one, minus_one, zero = (Const(value, x.type) for value in (1, -1, 0))
    negative = builder.select(builder.op("lt", x, 0), minus_one, zero)
    return builder.select(builder.op("lt", 0, x), one, negative)


def _unary(
    builder: Builder, name: str, x: Callable[[], Value], result: Callable[[], Value]
) -> Value:
    op = builder.op

    def square(value: Value) -> Value:
        return op("mul", value, value)

    def over(value: Value, top: float = 1) -> Value:
        return op("div", top, value)

    def one_less_square() -> Value:
        return op("mul", op("sub", 1, x()), op("add", 1, x()))

    def bell(factor: float) -> Value:
        return op("mul", op("exp", op("neg", square(x()))), factor / math.sqrt(math.pi))

    if name in _LOG_BASES:
        return over(op("mul", x(), _LOG_BASES[name]))
    rules: dict[str, Callable[[], Value]] = {
        "abs": lambda: _sign(builder, x()),
        "sqrt": lambda: over(result(), 0.5),
        "cbrt": lambda: over(square(result()), 1 / 3),
        "exp": result,
        "exp2": lambda: op("mul", result(), math.log(2)),
        "expm1": lambda: op("exp", x()),
        "log1p": lambda: over(op("add", x(), 1)),
        "sin": lambda: op("cos", x()),
        "cos": lambda: op("neg", op("sin", x())),
        "tan": lambda: op("add", square(result()), 1),
        "asin": lambda: over(op("sqrt", one_less_square())),
        "acos": lambda: over(op("sqrt", one_less_square()), -1),
        "atan": lambda: over(op("add", square(x()), 1)),
        "sinh": lambda: op("cosh", x()),
        "cosh": lambda: op("sinh", x()),
        "tanh": lambda: op("sub", 1, square(result())),
        "asinh": lambda: over(op("hypot", x(), 1)),
        "acosh": lambda: over(op("sqrt", op("neg", one_less_square()))),
        "atanh": lambda: over(one_less_square()),
        "erf": lambda: bell(2),
        "erfc": lambda: bell(-2),
    }
    if name not in rules:
        raise NotImplementedError(
            f"math.{name.removeprefix('t')} has no automatic derivative; "
            "supply the kernel's own with register_backward"
        )
    return rules[name]()


def _binary(builder: Builder, node: Compute, position: int, get: Callable[[Value], Value]) -> Value:
    op, name, select = builder.op, node.op, builder.select
    zero, half, one = (Const(value, node.type) for value in (0, 0.5, 1))
    b = get(node.args[1])
    if name == "div":
        return op("neg", op("div", get(node), b)) if position else op("div", 1, b)
    a = get(node.args[0])
    own, other = (b, a) if position else (a, b)
    if name in ("minimum", "maximum"):
        loses = op("lt", other, own) if name == "minimum" else op("lt", own, other)
        return select(op("eq", a, b), half, select(loses, zero, one))
    if name == "pow" and position == 0:
        return op("scale", b, op("pow", a, op("sub", b, 1)))
    if name == "pow":
        is_flat = op("and", op("eq", a, 0), op("le", 0, b))
        return select(is_flat, zero, op("mul", get(node), op("log", a)))
    if name == "hypot":
        return select(op("eq", get(node), 0), zero, op("div", own, get(node)))
    if name == "atan2":
        length = op("hypot", a, b)
        slope = op("div", op("div", op("neg", a) if position else b, length), length)
        return select(op("eq", length, 0), zero, slope)
    if name == "copysign":
        return zero if position else op("mul", _sign(builder, a), _sign(builder, get(node)))
    assert name in ("fmod", "remainder")
    return op("rint", op("div", op("sub", get(node), a), b))
