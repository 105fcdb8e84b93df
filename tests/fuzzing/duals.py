"""Derivatives of a program's own text, by dual numbers. Duals of duals give second derivatives."""

import math
import operator
from types import SimpleNamespace

import numpy as np
from fuzzing.programs import as_tuple

import lanewise as lw


def _plain(number):
    while type(number) is Dual:
        number = number.value
    return number


def _comparison(relation):
    return lambda a, b: relation(_plain(a), _plain(b))


def parts(number):
    return (number.value, number.slope) if type(number) is Dual else (number, 0.0)


class Dual:
    __slots__ = ("slope", "value")
    # NumPy's scalars then leave mixed arithmetic to the methods here.
    __array_ufunc__ = None

    def __init__(self, value, slope):
        self.value, self.slope = value, slope

    def __add__(self, other):
        value, slope = parts(other)
        return Dual(self.value + value, self.slope + slope)

    def __mul__(self, other):
        value, slope = parts(other)
        return Dual(self.value * value, self.slope * value + self.value * slope)

    def __neg__(self):
        return Dual(-self.value, -self.slope)

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return _divide(self, other)

    def __rtruediv__(self, other):
        return _divide(other, self)

    def __mod__(self, divisor):
        return Dual(self.value % divisor, self.slope)

    def __pow__(self, exponent):
        assert exponent == 2
        return self * self

    def __abs__(self):
        return self * float(np.sign(_plain(self)))

    __radd__, __rmul__, __hash__ = __add__, __mul__, None
    __lt__, __le__, __eq__, __ne__, __ge__, __gt__ = map(
        _comparison, (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
    )


def _divide(a, b):
    (a, da), (b, db) = parts(a), parts(b)
    quotient = a / b
    return Dual(quotient, (da - quotient * db) / b)


def _smooth(function, derivative):
    def apply(x):
        if type(x) is not Dual:
            return float(function(x))
        return Dual(apply(x.value), derivative(x.value) * x.slope)

    return apply


def _extreme(relation):
    """A tie shares the derivative equally, as in PyTorch."""
    return lambda a, b: (a + b) * 0.5 if a == b else a if relation(a, b) else b


def _full(shape, value):
    array = np.empty(shape, object)
    array.fill(value)
    return array


_NUMPY = SimpleNamespace(
    full=_full,
    zeros=lambda shape: _full(shape, 0.0),
    ones=lambda shape: _full(shape, 1.0),
    minimum=_extreme(operator.lt),
    maximum=_extreme(operator.gt),
    sqrt=_smooth(np.sqrt, lambda x: 0.5 / _NUMPY.sqrt(x)),
    exp=_smooth(np.exp, lambda x: _NUMPY.exp(x)),
    sin=_smooth(np.sin, lambda x: _NUMPY.cos(x)),
    cos=_smooth(np.cos, lambda x: -_NUMPY.sin(x)),
    tanh=_smooth(np.tanh, lambda x: 1 - _NUMPY.tanh(x) ** 2),
    log1p=_smooth(np.log1p, lambda x: 1 / (1 + x)),
)


def _lifted(array, directions):
    """One item's input, which moves along each of `directions`."""
    if array.dtype.kind != "f":
        return array.astype(np.int64)[()]
    cells = array.ravel().tolist()
    for direction in directions:
        cells = list(map(Dual, cells, direction.ravel().tolist()))
    lifted = np.empty(len(cells), object)
    lifted[:] = cells
    return lifted.reshape(array.shape)[()]


def _innermost_slope(number, order):
    for _ in range(order):
        number = parts(number)[1]
    return number


def slopes_by_duals(program, *directions):
    """The derivative of each floating output along one direction, or along two in turn.

    A direction has an array for each input, which is equal for items that are equal.
    """
    scope = {"np": _NUMPY, "math": math, "lw": lw, "HALF": 0.5}
    exec(program.source, scope)
    parameters = scope["fuzzed"].__code__.co_argcount - len(program.inputs)

    def run_item(item):
        own = [
            _lifted(array[item % len(array)], [way[item % len(way)] for way in ways])
            for array, *ways in zip(program.inputs, *directions, strict=True)
        ]
        outputs = [
            _full(like.shape[1:], 0.0) if like.dtype.kind == "f" else np.zeros_like(like[0])
            for like in program.expected[:parameters]
        ]
        returned = scope["fuzzed"](*own, *outputs, **program.options)
        outputs += [_full((), x) for x in (() if returned is None else as_tuple(returned))]
        return [
            np.reshape([_innermost_slope(x, len(directions)) for x in output.flat], output.shape)
            for output, like in zip(outputs, program.expected, strict=True)
            if like.dtype.kind == "f"
        ]

    with np.errstate(all="ignore"):
        items = {item: run_item(item) for item in set(program.first_alike)}
    columns = zip(*(items[item] for item in program.first_alike), strict=True)
    return [np.array(column, float) for column in columns]
