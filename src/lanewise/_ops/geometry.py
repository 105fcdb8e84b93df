"""Products and lengths of vectors."""

from collections.abc import Sequence
from typing import Any

from lanewise._hosts.named import takes_dims
from lanewise._operator import Call, Routes, Rules, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import FRACTIONAL, Array, along_axis, builtin, promoted


def _cross(a: Any, b: Any, out: Any) -> None:
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        out[i] = a[j] * b[k] - a[k] * b[j]


def _library_cross(call: Call) -> Any:
    (a, b), following, last = promoted(call), [1, 2, 0], [2, 0, 1]
    return a[..., following] * b[..., last] - a[..., last] * b[..., following]


def _library_vecdot(call: Call) -> Any:
    a, b = promoted(call)
    return (a.conj()[..., None, :] @ b[..., None])[..., 0, 0]


def _length_backward(call: Call, _: Any, gradients: Sequence[Any], __: Any) -> Any:
    return [call.host.invoke(_SCALED_DIRECTION, [call.inputs[0], gradients[0]], {}, call.dtype)]


def _length_forward(call: Call, _: Any, tangents: Sequence[Any]) -> Any:
    unit = call.host.invoke(NORMALIZE, call.inputs, {}, call.dtype)
    return [call.host.invoke(VECDOT, [unit, tangents[0]], {}, call.dtype)]


_NUMBERS = Typing("all", accepts_bools=False)
CROSS = builtin("cross", "(3),(3)->(3)", _cross, _NUMBERS, routes=Routes(fallback=_library_cross))
_VECDOT_ROUTES = Routes(fallback=_library_vecdot, divisible=("n",), ufunc=True)
VECDOT = builtin("vecdot", "(n),(n)->()", norms.dot, routes=_VECDOT_ROUTES)
_LENGTH_RULES = Rules(_length_backward, _length_forward)
LENGTH = builtin("length", "(n)->()", norms.euclidean_length, FRACTIONAL, _LENGTH_RULES)
NORMALIZE = builtin("normalize", "(n)->(n)", norms.direction, FRACTIONAL)
_SCALED_DIRECTION = builtin("length", "(n),()->(n)", norms.scaled_direction, FRACTIONAL)


@takes_dims("(3),(3)->(3)")
def cross(a: Array, b: Array, *, axis: int = -1, out: Array = None) -> Array:
    """The cross product of 3-vectors along `axis`, as `np.linalg.cross`.

    >>> import lanewise as lw
    >>> lw.cross([1, 0, 0], [[0, 1, 0], [0, 0, 1]])
    array([[ 0,  0,  1],
           [ 0, -1,  0]])
    """
    return along_axis(CROSS, ("a", "b"), (a, b), axis, out)


@takes_dims("(n),(n)->()")
def vecdot(a: Array, b: Array, *, axis: int = -1, out: Array = None) -> Array:
    """The dot product of vectors along `axis`, as `np.vecdot`: a complex `a` is conjugated.

    >>> import lanewise as lw
    >>> lw.vecdot([[1, 2], [3, 4]], [10, 1])
    array([12, 34])
    """
    return along_axis(VECDOT, ("a", "b"), (a, b), axis, out)


@takes_dims("(n)->()")
def length(x: Array, *, axis: int = -1, out: Array = None) -> Array:
    """The Euclidean length of vectors along `axis`, with no overflow or underflow on the way.

    >>> import lanewise as lw
    >>> lw.length([[3, 4], [3e200, 4e200]])
    array([5.e+000, 5.e+200])
    """
    return along_axis(LENGTH, ("x",), (x,), axis, out)


@takes_dims("(n)->(n)")
def normalize(x: Array, *, axis: int = -1, out: Array = None) -> Array:
    """Vectors along `axis` at unit length, however small they were. A zero vector stays zero.

    >>> import lanewise as lw
    >>> lw.normalize([[3e-200, 4e-200], [0, 0]])
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    return along_axis(NORMALIZE, ("x",), (x,), axis, out)
