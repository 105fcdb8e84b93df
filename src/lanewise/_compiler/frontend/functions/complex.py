"""`complex`, `cmath`, and what each listed function does with complex arguments.

A function that is not named here refuses them. Code that was written for real numbers might leave
out a conjugate, and give a wrong answer.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lanewise._compiler.frontend import arrays, complex_numbers, numbers, types
from lanewise._compiler.frontend.complex_numbers import as_complex, inlined, part_of
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.functions.math import NUMPY_NAMES
from lanewise._compiler.frontend.library import complex_linalg, complex_math, scalars
from lanewise._compiler.frontend.pairs import Pair, parts
from lanewise._compiler.frontend.registry import (
    IMPLEMENTATIONS,
    ON_COMPLEX,
    Implementation,
    handles,
)
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    FALSE,
    INT_ZERO,
    NONE,
    Item,
    Number,
    Static,
    StoredList,
    View,
    flag,
    is_none,
    parts_of,
)
from lanewise._compiler.source import attribute_of

_SHARED = "sqrt exp log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_TESTS = "isnan isinf isfinite"
_NUMPY_ONLY = "log exp2 expm1 log2 log1p sign absolute"
# One implementation of each of these serves every type. The tests hold them to NumPy's results.
_AS_FOR_REALS = {
    "builtins": """all any bool callable complex enumerate getattr hasattr isinstance len list map
        pow reversed sum tuple type zip dict filter setattr""",
    "typing": "cast",
    "math": "prod",
    "numpy": """add subtract multiply divide power square negative positive reciprocal equal
        not_equal logical_and logical_or logical_not logical_xor where isclose allclose array_equal
        nan_to_num real imag conjugate angle iscomplex isreal iscomplexobj isrealobj
        array asarray asanyarray ascontiguousarray astype copy full result_type finfo isscalar
        iterable complex64 complex128 bool shape ndim size zeros_like ones_like empty_like full_like
        linspace diag diagflat tril triu vander meshgrid atleast_1d atleast_2d atleast_3d
        transpose swapaxes moveaxis matrix_transpose reshape ravel expand_dims squeeze broadcast_to
        diagonal ndenumerate flip fliplr flipud rot90 roll fft.fftshift fft.ifftshift tile repeat
        resize delete insert append pad concatenate stack hstack vstack dstack column_stack block
        split array_split nonzero count_nonzero any all sum prod mean average var std cov
        cumsum cumprod diff trapezoid gradient matmul dot vdot vecdot inner outer tensordot kron
        cross trace einsum linalg.norm linalg.vector_norm linalg.matrix_norm linalg.matrix_power
        linalg.multi_dot convolve correlate interp polyval polyder polyint polyadd polysub
        polynomial.polynomial.polyval take take_along_axis compress select put copyto fill_diagonal
        flatnonzero nansum nanprod nanmean nanvar nanstd""",
    "ndarray": """astype copy item tolist transpose swapaxes reshape ravel flatten squeeze diagonal
        repeat nonzero any all sum prod mean var std cumsum cumprod dot trace conj conjugate take
        fill""",
}
# These only hold numbers, or hand them to operators and functions that decide for themselves.
_OPEN_MODULES = (
    "list", "dict", "tuple", "ufunc", "cmath", "operator", "itertools", "functools", "copy",
    "dataclasses", "types", "numba",
)  # fmt: skip
_BY_REAL_MATRICES = {
    "numpy.linalg": "solve inv pinv svdvals eigvalsh",
    "lanewise": "solve inv pinv svdvals eigvalsh expm",
    "scipy.linalg": "solve inv svdvals expm",
}
AS_FOR_REALS = frozenset(
    f"{module}.{name}" for module, names in _AS_FOR_REALS.items() for name in names.split()
)


def holds_complex(items: Iterable[Item]) -> bool:
    for item in items:
        own = item.rows if isinstance(item, StoredList) else item
        if isinstance(own, Number | View) and own.type.is_complex:
            return True
        if holds_complex(parts_of(own) or ()):
            return True
    return False


def implementation(context: Context, name: str) -> Implementation:
    """For a call with a complex argument. The library's own calls are judged with their caller."""
    is_inner = context.frames[-1].blame is not None and ".linalg." not in name
    is_listed = name in AS_FOR_REALS or name.partition(".")[0] in _OPEN_MODULES
    if name not in ON_COMPLEX and not (is_inner or is_listed):
        module, _, own = name.rpartition(".")
        advice = f"cmath.{own}" if f"cmath.{own}" in IMPLEMENTATIONS else ".real, .imag or abs()"
        shown = own if module == "builtins" else name
        context.refuse(f"{shown} does not take complex numbers in a kernel; use {advice}")
    return ON_COMPLEX.get(name) or IMPLEMENTATIONS[name]


def _on_complex(names: str, handler: Callable[..., Item]) -> None:
    ON_COMPLEX.update(dict.fromkeys(names.split(), Implementation(handler, True, True)))


def _unary(name: str, context: Context, z: Item) -> Number:
    number = as_complex(context, z)
    if name == "exp" and complex_numbers.is_zero_or_nan(parts(number.value)[0]):
        name = "exp_on_circle"
    return inlined(context, getattr(complex_math, name), number)


def _test(name: str, type_: Type, context: Context, z: Item) -> Item:
    return Number(_unary(name, context, z).value, type_)


def _part(place: int, context: Context, val: Item) -> Item:
    return part_of(
        context, val if isinstance(val, Number) else arrays.as_array(context, val), place
    )


handles("numpy.real")(partial(_part, 0))
handles("numpy.imag")(partial(_part, 1))
handles("numpy.iscomplexobj")(lambda context, x: flag(holds_complex([x])))
handles("numpy.isrealobj")(lambda context, x: flag(not holds_complex([x])))


def _has_imag(symbol: type[ast.cmpop], context: Context, x: Item) -> Item:
    found = numbers.compare(context, symbol, context.number_of(_part(1, context, x)), INT_ZERO)
    return Number(found.value, types.BOOL)


@handles("builtins.complex")
def _complex(context: Context, real: Item = INT_ZERO, imag: Item = NONE) -> Item:
    """It has the type of its parts, as the result of a `math` function does."""
    if isinstance(real, Static) and isinstance(real.value, str) and is_none(imag):
        try:
            return complex_numbers.literal(context, complex(real.value))
        except ValueError as error:
            context.fail(ValueError, str(error))
    if is_none(imag):
        return as_complex(context, real)
    if holds_complex([real, imag]):
        z, w = as_complex(context, real), as_complex(context, imag)
        x, y = parts(w.value)
        turned = Number(Pair(context.builder.op("neg", y), x), w.type)
        return numbers.binary(context, ast.Add, z, turned)
    (x, y), type_ = numbers.floats(context, real, imag)
    return Number(Pair(x, y), type_.complex)


@handles("ndarray.conj ndarray.conjugate")
def _conjugate_method(context: Context, x: Item) -> Item:
    """Unlike `np.conjugate`, it gives a real array itself."""
    return arrays.elementwise(context, partial(_conjugate, context), x) if holds_complex([x]) else x


@handles("numpy.conjugate", elementwise=True)
def _conjugate(context: Context, x: Item) -> Item:
    number = context.number_of(x)
    if not number.type.is_complex:
        return number
    real, imag = parts(number.value)
    return Number(Pair(real, context.builder.op("neg", imag)), number.type)


@handles("numpy.angle", elementwise=True)
def _angle(context: Context, z: Item, deg: Item = FALSE) -> Item:
    found = _unary("angle", context, z)
    if not context.known_integer(deg, "deg"):
        return found
    return numbers.binary(context, ast.Mult, found, numbers.literal(context, 180 / math.pi))


@handles("cmath.log")
def _log(context: Context, z: Item, base: Item = NONE) -> Item:
    found = _unary("log", context, z)
    if is_none(base):
        return found
    return numbers.binary(context, ast.Div, found, _unary("log", context, base))


@handles("cmath.rect")
def _rect(context: Context, r: Item, phi: Item) -> Item:
    (size, angle), type_ = numbers.floats(context, r, phi)
    op = context.builder.op
    return Number(Pair(*(op("mul", size, op(f, angle)) for f in ("cos", "sin"))), type_.complex)


def _part_by_part(name: str, context: Context, z: Item, *rest: Item, **keywords: Item) -> Item:
    apply: Any = context.apply  # type: ignore[attr-defined]
    real, imag = (
        apply(IMPLEMENTATIONS[name], (_part(k, context, z), *rest), keywords) for k in range(2)
    )
    return _complex(context, real, imag)


def _cast(type_: Type, context: Context, x: Item = INT_ZERO, imag: Item = NONE) -> Item:
    return numbers.cast(context, x if is_none(imag) else _complex(context, x, imag), type_)


def _by_real_matrices(module: str, name: str, context: Context, *args: Item, **more: Item) -> Item:
    function = getattr(complex_linalg, name)
    return context.call(Static(function), Static(attribute_of(module, name)), *args, **more)


def _register() -> None:
    for name in _SHARED.split():
        handles(f"cmath.{name}")(partial(_unary, name))
    for name in f"{_SHARED} {_NUMPY_ONLY}".split():
        _on_complex(f"numpy.{NUMPY_NAMES.get(name, name)}", partial(_unary, name))
    for name in _TESTS.split():
        handles(f"cmath.{name}")(partial(_test, name, types.PYTHON_BOOL))
        _on_complex(f"numpy.{name}", partial(_test, name, types.BOOL))
    for name in ("complex64", "complex128"):
        handles(f"numpy.{name}", elementwise=True)(partial(_cast, Type(name)))
    for name, symbol in (("iscomplex", ast.NotEq), ("isreal", ast.Eq)):
        handles(f"numpy.{name}", elementwise=True)(partial(_has_imag, symbol))
    for name in ("numpy.rint", "numpy.round", "numpy.around", "ndarray.round"):
        _on_complex(name, partial(_part_by_part, name))
    name = "lanewise._compiler.primitives.detach"
    _on_complex(name, partial(_part_by_part, name))
    for module, names in _BY_REAL_MATRICES.items():
        for name in names.split():
            handler = partial(_by_real_matrices, module, name)
            ON_COMPLEX[f"{module}.{name}"] = Implementation(handler, True, False)
    _on_complex("builtins.abs", partial(_unary, "absolute"))
    handles("cmath.phase")(partial(_unary, "angle"))
    handles("cmath.polar")(lambda c, z: (_unary("absolute", c, z), _unary("angle", c, z)))
    handles("cmath.isclose")(lambda c, a, b, **k: c.call(Static(scalars.isclose), a, b, **k))


_register()
