"""`lw.vjp` and `lw.jvp`: derivatives on NumPy and CuPy arrays, with no framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def vjp(op: Callable[..., Any], /, *inputs: Any, **options: Any) -> tuple[Any, Callable[..., Any]]:
    """Gives `(outputs, pullback)` for a kernel or an operator, as `torch.func.vjp` does.

    `pullback` takes a gradient for the output, or a tuple with one or None for each output. It
    gives a tuple with each input's gradient, or None for an input of integers or bools.

    >>> import lanewise as lw
    >>> length, pullback = lw.vjp(lw.length, [3.0, 4.0])
    >>> pullback(10.0)
    (array([6., 8.]),)
    """
    from lanewise._linearize.linearized import Linearized

    linearized = Linearized("vjp", op, inputs, options)
    return linearized.outputs, linearized.pullback


def jvp(
    op: Callable[..., Any], inputs: Sequence[Any], tangents: Sequence[Any], /, **options: Any
) -> tuple[Any, Any]:
    """Gives `(outputs, tangents)` for a kernel or an operator, as `torch.func.jvp` does.

    `inputs` is a tuple, and `tangents` has a direction or None for each. An output of integers or
    bools has None for its tangent.

    >>> import lanewise as lw
    >>> lw.jvp(lw.multiply, ([1.0, 2.0], 10.0), ([1.0, 0.0], 1.0))
    (array([10., 20.]), array([11.,  2.]))
    """
    from lanewise._linearize.linearized import Linearized

    for name, given in (("inputs", inputs), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            raise TypeError(f"jvp: expected {name} to be a tuple, got {type(given).__name__}")
    if len(tangents) != len(inputs):
        raise ValueError(
            f"jvp: expected a tangent or None for each of the {len(inputs)} inputs, "
            f"got {len(tangents)}"
        )
    moving = [tangent is not None for tangent in tangents]
    linearized = Linearized("jvp", op, inputs, options, moving)
    return linearized.outputs, linearized.pushforward(tangents)
