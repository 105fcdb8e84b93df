"""What the library is built on, besides the kernel language. Each also runs as plain Python."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple


def tabulate(shape: Any, cell: Callable[..., Any]) -> Any:
    """The array of `cell(*indices)`. It is lazy: it takes memory only where that is needed."""
    return np.array([cell(*indices) for indices in np.ndindex(shape)]).reshape(shape)


def reduce_axes(function: Callable[[Any], Any], a: Any, axis: Any, keepdims: bool) -> Any:
    """`function` of each part of `a` that spans `axis`, which may be None or a tuple; lazily."""
    a = np.asarray(a)
    axes = sorted(normalize_axis_tuple(tuple(range(a.ndim)) if axis is None else axis, a.ndim))
    moved = np.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    found = tabulate(moved.shape[: a.ndim - len(axes)], lambda *i: function(moved[(*i, ...)]))
    return (np.expand_dims(found, axes) if keepdims else found)[()]


def preview(function: Callable[[Any], Any], a: Any) -> Any:
    """`function(a)`, a number. A lazy `a` that is read again is computed again, and not stored."""
    return function(a)


def unset(shape: Any, dtype: Any) -> Any:
    """Unlike `np.empty`, it is not zeroed, and it keeps the exact type of an array's `.dtype`."""
    return np.empty(shape, dtype)


def axis_of(axis: int, ndim: int) -> int:
    return normalize_axis_index(axis, ndim)


def sum_type(dtype: Any) -> Any:
    """The type in which NumPy adds or multiplies these up."""
    return np.zeros(0, dtype).sum().dtype


def float_type(dtype: Any) -> Any:
    """A floating type stays. Integers give a Python float."""
    return dtype if np.issubdtype(dtype, np.floating) else np.dtype(float)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """None stands for all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def each(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of numbers over all cells of the operands, which broadcast; lazily."""
    return np.vectorize(function)(*operands)[()]


def pick(condition: Any, a: Any, b: Any) -> Any:
    """One of two numbers, with no branch."""
    return a if condition else b


def load(a: Any, *indices: Any) -> Any:
    """A cell. The indices are not checked, so the caller must be certain of them."""
    return a[indices]


def store(a: Any, indices: Any, value: Any) -> None:
    """Set a cell. The indices are not checked."""
    a[indices] = value


def mask_of(a: Any) -> Any:
    """The mask that selected the first axis of `a`, if that is known, or else None."""
    return None


def load_selected(a: Any, indices: Any, cell: Any) -> Any:
    """As `load`, inside a loop over `mask_of(a)`, whose set cell number `indices[0]` is `cell`."""
    return a[indices]


def window(a: Any, axis: int, start: Any, size: Any) -> Any:
    """A view of `size` cells along an axis, which must all lie in range."""
    return a[(slice(None),) * axis + (slice(start, start + size),)]


def is_known(x: Any) -> bool:
    """Whether its value is known while compiling."""
    return True


def is_fixed(sequence: Any) -> bool:
    """Whether it is a tuple or a list that a loop takes apart while compiling."""
    return isinstance(sequence, tuple | list)


def is_float(x: Any) -> bool:
    """Of a number or an array."""
    return bool(np.issubdtype(np.asarray(x).dtype, np.floating))


def unsupported(problem: str) -> NoReturn:
    """Refuse the user's line."""
    raise NotImplementedError(problem)


def for_each(function: Callable[..., Any], ranks: tuple[int, ...], *stacks: Any) -> Any:
    """`function` of each item of the stacks, in their floating type. It gives a tuple.

    An item is the last `ranks` axes. As Python, this takes one item only.
    """
    dtype = np.result_type(*stacks, 1.0)
    return function(*(np.asarray(stack, dtype) for stack in stacks))


def with_rule(
    function: Callable[..., Any], rule: Callable[..., Any], inputs: tuple[Any, ...], *options: Any
) -> Any:
    """The tuple `function(*inputs, *options)`, whose derivatives come from `rule`.

    `rule(*inputs, *results, *changes of the inputs, depth, *options)` gives the results' changes,
    and is linear in those of the inputs. `depth` is 1 if the rule is itself differentiated, or -1
    if only `derivatives.splitting` does that.
    """
    return function(*inputs, *options)


def derivative_order() -> int:
    """How many times the code that is being compiled will be differentiated."""
    return 0


def change_of(x: Any) -> Any:
    """Zero, with the derivatives of `x`."""
    return x * 0


def undefined_change_of(x: Any) -> Any:
    """Zero, with a derivative that is NaN wherever it counts."""
    return x * 0


def turning(x: Any, change: Any) -> Any:
    """`x`. This and the next two are the marks that `derivatives.splitting` reads."""
    return x


def opening(x: Any, rate: Any) -> Any:
    return x


def collected(x: Any) -> Any:
    return x


def exponent_of(size: Any) -> Any:
    """floor(log2(size)) as a float, held to where 2 to plus or minus that is a normal number."""
    tiny = np.finfo(type(size)).tiny
    return type(size)(np.frexp(min(size if size > tiny else tiny, 1 / tiny))[1] - 1)


def power_of_two(exponent: Any) -> Any:
    """For a whole float whose power is a normal number."""
    return np.ldexp(type(exponent)(1), int(exponent))


def add_product(total: Any, a: Any, b: Any) -> Any:
    """total + a * b, rounded once where that is faster."""
    return total + a * b
