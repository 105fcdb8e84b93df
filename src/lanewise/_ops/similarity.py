"""Cosine similarity."""

from lanewise._ops import norms
from lanewise._ops.builtin import Array, along_axis, as_arrays, builtin, with_rows

PAIRED = builtin("paired_cosine", "(d),(d)->()", norms.cosine, "fractional")
_EACH_PAIR = builtin("cosine_similarity", "(d),(d)->()", norms.cosine, "fractional")


def paired_cosine(a: Array, b: Array, *, axis: int = -1, out: Array = None) -> Array:
    """The cosine of each vector of `a` with its partner in `b`, along `axis`.

    It lies in [-1, 1] at any scale. A zero vector scores 0; one with a NaN or infinity, NaN.

    >>> import lanewise as lw
    >>> lw.paired_cosine([[3, 4], [1, 0], [0, 0]], [[4, 3], [-2, 0], [1, 1]])
    array([ 0.96, -1.  ,  0.  ])
    """
    return along_axis(PAIRED, ("a", "b"), (a, b), axis, out)


def cosine_similarity(x: Array, y: Array = None, *, out: Array = None) -> Array:
    """The cosine of every row of `x` with every row of `y`: (..., n, d), (..., m, d) -> (..., n, m).

    `y=None` is `x`. A 1-D operand is one vector, and leaves no axis in the result.

    >>> import lanewise as lw
    >>> lw.cosine_similarity([[3, 4], [4, 3]])
    array([[1.  , 0.96],
           [0.96, 1.  ]])
    """
    name = "cosine_similarity"
    _, (x, y) = as_arrays(name, ("x", "y"), (x, x if y is None else y))
    if x.shape[-1] < y.shape[-1] or x.shape[-1] > y.shape[-1]:
        raise ValueError(
            f"{name}: expected y to have rows of {x.shape[-1]}, like x of shape {tuple(x.shape)}, "
            f"got shape {tuple(y.shape)}"
        )
    absent = x.ndim == 1, y.ndim == 1
    x, y = x[None] if absent[0] else x, y[None] if absent[1] else y
    return with_rows(_EACH_PAIR, (x[..., None, :], y[..., None, :, :]), out, absent)
