"""The draws that the distributions are made from, as `draws.Stream` gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from lanewise._compiler.draws import MASK
from lanewise._compiler.frontend import arrays, constants, memory, sizes, streams, types
from lanewise._compiler.frontend.context import Context, Stream
from lanewise._compiler.frontend.functions.making import shape_of
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.streams import Word
from lanewise._compiler.frontend.values import ZERO, Item, Number, Shape, plain
from lanewise._compiler.ir import F32, F64, Const, Value

_WIDTHS = {F32: 23, F64: 52}
# Taylor's series of sin(2 pi x) / x in x**2, to a rounding error for |x| up to 1/4.
_SINE = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
_SINE_TERMS = {F32: 6, F64: 11}


def _fraction(type_: str, high: Word, low: Word) -> Word:
    return high >> 9 if type_ == F32 else (high << 20) ^ (low >> 12)


def _one_plus(context: Context, fraction: Word) -> Value:
    step = Const(2.0 ** -_WIDTHS[context.floating], context.floating)
    return context.builder.op("one_plus_steps", step, fraction.value)


def _log(context: Context, high: Word, low: Word) -> Value:
    """Of a uniform number that is above 0. In float32 too it has all 52 bits, for the tails."""
    op, convert = context.builder.op, context.builder.convert
    if context.floating == F64:
        return op("log", op("sub", _one_plus(context, _fraction(F64, high, low)), 1 - 2.0**-52))
    top = convert(((high >> 1) & (MASK >> 1)).value, F32)
    rest = convert(((_fraction(F64, high, low) & (2**21 - 1)) + 1).value, F32)
    return op("log", op("multiply_add", rest, 2.0**-52, op("mul", top, 2.0**-31)))


def _half_block(context: Context, stream: Stream, number: Value) -> list[Word]:
    builder = context.builder
    words = streams.block(context, stream, "uniform", builder.op("shr", number, 1))
    is_odd = builder.op("ne", builder.op("and", number, 1), 0)
    pairs = zip(words[2:], words, strict=False)
    return [Word(builder, builder.select(is_odd, a.value, b.value)) for a, b in pairs]


def _uniform(context: Context, stream: Stream, number: Value) -> Value:
    fraction = _fraction(context.floating, *_half_block(context, stream, number))
    return context.builder.op("sub", _one_plus(context, fraction), 1.0)


def _exponential(context: Context, stream: Stream, number: Value) -> Value:
    return context.builder.op("sub", 0.0, _log(context, *_half_block(context, stream, number)))


def _normal(context: Context, stream: Stream, number: Value) -> Value:
    op, type_ = context.builder.op, context.floating
    a, b, c, d = streams.block(context, stream, "normal", op("shr", number, 1))
    radius = op("sqrt", op("mul", _log(context, a, b), -2.0))
    # The second of a pair is a quarter turn behind. Then the turn is folded onto a sine's rise.
    behind = (Word(context.builder, number) & 1) << (_WIDTHS[type_] - 2)
    turn = _one_plus(context, (_fraction(type_, c, d) - behind) & (2 ** _WIDTHS[type_] - 1))
    x = op("sub", op("abs", op("sub", turn, 1.5)), 0.25)
    square = op("mul", x, x)
    terms: list[Value] = [Const(term, type_) for term in _SINE[: _SINE_TERMS[type_]]]
    series = reduce(lambda total, term: op("multiply_add", total, square, term), reversed(terms))
    return op("mul", radius, op("mul", x, series))


def _scaled(words: Sequence[Word], factors: Sequence[Word]) -> list[Word]:
    """The digits of the product that lie above those of `words`, by long multiplication."""
    zero = Word(words[0].builder, ZERO)
    digits = [zero] * len(words)
    for place, factor in enumerate(factors):
        carry = zero
        for k, word in enumerate(words, place):
            total = word * factor + digits[k] + carry
            digits[k], carry = total & MASK, (total >> 32) & MASK
        digits.append(carry)
    return digits[len(words) :]


def _below(context: Context, stream: Stream, number: Value, span: Word) -> Value:
    builder, factors = context.builder, (span & MASK, (span >> 32) & MASK)
    (usual,) = _scaled(_half_block(context, stream, number), factors[:1])

    def wide() -> list[Value]:
        low, high = _scaled(streams.block(context, stream, "integer", number), factors)
        return [((high << 32) ^ low).value]

    return builder.branch(builder.op("ne", factors[1].value, 0), wide, lambda: [usual.value])[0]


def _drawn(
    context: Context,
    shape: Shape,
    one: Callable[[Stream, Value, Shape], Number],
    eagerly: bool = False,
) -> Item:
    stream, first = streams.reserve(context, sizes.product(context.builder, shape))

    def compute(cell: Shape) -> Number:
        number = context.builder.op("add", first, streams.position(context, shape, cell))
        return one(stream, number, cell)

    return memory.tabulate(context, shape, compute, eagerly=eagerly) if shape else compute(())


_KINDS = {"uniform": _uniform, "exponential": _exponential, "normal": _normal}


@handles("lanewise._compiler.draws.draw")
def _draw(context: Context, kind: Item, shape: Item) -> Item:
    own = _KINDS[constants.python_of(kind)]
    return _drawn(context, shape_of(context, shape), lambda s, n, _: plain(own(context, s, n)))


@handles("numpy.random.seed numpy.random.default_rng random.seed")
def _seed(context: Context, *args: Item, **keywords: Item) -> Item:
    context.refuse(
        "a kernel keeps no generator; draw with np.random.normal and its like, and give the call "
        "its seed="
    )


@handles("lanewise._compiler.draws.draw_below")
def _draw_below(context: Context, spans: Item) -> Item:
    view = arrays.as_array(context, spans)

    def one(stream: Stream, number: Value, cell: Shape) -> Number:
        own = memory.read(context, view, cell)
        span = own.value if own.type.is_unsigned else context.integer(own, "a bound")
        return Number(_below(context, stream, number, Word(context.builder, span)), types.INT64)

    # Work on integers counts as free, so a lazy array would be drawn again for each read.
    return _drawn(context, view.shape, one, eagerly=True)
