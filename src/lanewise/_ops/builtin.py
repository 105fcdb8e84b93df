"""What the built-in operators share: their definition, and the handling of axes and `out=`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from lanewise._compiler.snapshots import snapshot
from lanewise._hosts import apply, host_of
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Call, Hints, Operator, Routes, Rules, Typing
from lanewise._signature import Shape, parse

# An array of NumPy, PyTorch, CuPy or Dask, or whatever `np.asarray` reads.
Array = Any

ALL, FRACTIONAL = Typing("all"), Typing("fractional")


def builtin(
    name: str,
    signature: str,
    loop: Any,
    typing: Typing = ALL,
    rules: Rules = Rules(),
    routes: Routes = Routes(),
    hints: Hints = Hints(),
) -> Operator:
    """`name` is the public function's. Exported graphs store it with the loop's, as the key."""
    key, read = f"{name}.{loop.__name__}", lambda: snapshot(loop)
    return Operator(name, key, parse(signature), typing, read, rules, routes, hints)


def is_builtin(function: Any) -> bool:
    """Whether it is one of the public operators."""
    families = ("lanewise._ops.", "lanewise._search")
    return isinstance(function, FunctionType) and str(function.__module__).startswith(families)


@dataclass
class Forced:
    """Lets tests and benchmarks take (True) or avoid (False) routes such as BLAS at any size."""

    paths: bool | None = None


forced = Forced()


def pays(is_large: bool) -> bool:
    """Whether to take a route such as BLAS, given which side of its crossover the call is on."""
    return is_large if forced.paths is None else forced.paths


def as_arrays(
    function: str, names: Sequence[str], operands: Sequence[Any]
) -> tuple[Host, Sequence[Any]]:
    """Convert operands that must have axes, and find their host."""
    for operand in operands:
        if type(operand) is not np.ndarray or not operand.ndim:
            break
    else:
        return NUMPY, operands
    host = host_of(function, operands)
    arrays = host.adopt(function, names, operands)
    for name, array in zip(names, arrays, strict=True):
        if type(array) in SCALARS or not array.ndim:
            raise ValueError(f"{function}: expected {name} to have at least 1 axis, got a scalar")
    return host, arrays


def through_view(
    operator: Operator,
    inputs: Sequence[Any],
    out: Any,
    expand: Callable[[Any], Any],
    restore: Callable[[Any], Any],
    seen: Callable[[Shape], Shape],
) -> Any:
    """Call an operator whose result has other axes than the user's.

    `expand` gives an array the operator's axes. `restore` undoes that, as `seen` does for a shape.
    """
    if out is None:
        return restore(apply(operator, inputs, None, {}))
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    is_array = isinstance(out, host_of(operator.name, inputs).array_type)
    try:
        apply(operator, inputs, expand(out) if is_array else out, {})
    except (IndexError, ValueError):
        names, shapes = operator.parameters.inputs, [array.shape for array in inputs]
        found = operator.signature.resolve(operator.name, names, shapes, {})
        wanted = seen((*found.batch, *found.cores[0]))
        if tuple(getattr(out, "shape", wanted)) == wanted:
            raise
        raise ValueError(
            f"{operator.name}: expected out of shape {wanted}, got shape {tuple(out.shape)}"
        ) from None
    return out


def with_rows(
    operator: Operator, inputs: Sequence[Any], out: Any, absent: tuple[bool, bool]
) -> Any:
    """Call an operator whose result (..., n, m) drops n or m where an operand was one vector."""
    if not any(absent):
        return apply(operator, inputs, out, {})
    added = (..., *(None if lacks else slice(None) for lacks in absent))
    dropped = tuple(0 if lacks else slice(None) for lacks in absent)

    def restore(result: Any) -> Any:
        return result[dropped if result.ndim == 2 else (..., *dropped)]

    def seen(shape: Shape) -> Shape:
        return (*shape[:-2], *(n for n, lacks in zip(shape[-2:], absent, strict=True) if not lacks))

    return through_view(operator, inputs, out, lambda target: target[added], restore, seen)


def along_axis(
    operator: Operator, names: Sequence[str], operands: Sequence[Any], axis: int, out: Any
) -> Any:
    """Call an operator on vectors that lie along `axis` of each operand, and of the result."""
    if type(axis) is int and axis == -1:
        return apply(operator, operands, out, {})
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)):
        raise TypeError(
            f"{operator.name}: expected axis to be an integer, got {type(axis).__name__}"
        )
    host, arrays = as_arrays(operator.name, names, operands)
    for name, array in zip(names, arrays, strict=True):
        if not -array.ndim <= axis < array.ndim:
            raise np.exceptions.AxisError(
                f"{operator.name}: expected axis from {-array.ndim} to {array.ndim - 1} for {name} "
                f"of shape {tuple(array.shape)}, got {axis}"
            )
    moveaxis, place = host.xp.moveaxis, int(axis)
    inputs = [moveaxis(array, place, -1) for array in arrays]

    def seen(shape: Shape) -> Shape:
        return (*shape[:-1][: place % len(shape)], shape[-1], *shape[:-1][place % len(shape) :])

    try:
        if not operator.signature.outputs[0]:
            return apply(operator, inputs, out, {})
        expand, restore = lambda x: moveaxis(x, place, -1), lambda x: moveaxis(x, -1, place)
        return through_view(operator, inputs, out, expand, restore, seen)
    except ValueError:
        _check_vectors(operator, names, [tuple(array.shape) for array in arrays], place)
        raise


def _check_vectors(
    operator: Operator, names: Sequence[str], shapes: Sequence[Shape], axis: int
) -> None:
    """The signature's shape errors, for the axes as the user has them."""
    (size,) = operator.signature.inputs[0]
    wanted = size if isinstance(size, int) else shapes[0][axis]
    for name, shape in zip(names, shapes, strict=True):
        if differ(shape[axis], wanted):
            why = "" if isinstance(size, int) else f", like {names[0]} of shape {shapes[0]}"
            raise ValueError(
                f"{operator.name}: expected {name} to have length {wanted} along axis {axis}{why}, "
                f"got shape {shape}"
            ) from None
    batches = [shape[:axis] + shape[axis:][1:] for shape in shapes]
    for n, m in zip(batches[0][::-1], batches[-1][::-1], strict=False):
        if differ(n, m) and 1 not in (n, m):
            found = " and ".join(f"{a} of shape {s}" for a, s in zip(names, shapes, strict=True))
            raise ValueError(
                f"{operator.name}: expected the axes other than {axis} to broadcast together, "
                f"got {found}"
            ) from None


def differ(size: Any, other: Any) -> Any:
    """Gives False for a size that Dask does not know, which its host then deals with."""
    return size < other or size > other


def flag(function: str, name: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, np.bool_) and not (type(value) is int and value in (0, 1)):
        raise TypeError(f"{function}: expected {name} to be True or False, got {value!r}")
    return bool(value)


def promoted(call: Call) -> list[Any]:
    """The inputs in their common type, for the library's own functions."""
    return [call.host.astype(array, call.dtype) for array in call.inputs]


def transposed(matrices: Any) -> Any:
    return matrices.swapaxes(-1, -2)
