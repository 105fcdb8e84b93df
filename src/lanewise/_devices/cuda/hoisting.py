"""Values of a loop that are needed before it, for a chosen pass."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._compiler.ir import Compute, Loop, Value
from lanewise._compiler.operations import is_always_defined
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.cuda import expressions


def can_hoist(value: Value, loop: Loop, induction: Induction) -> bool:
    if value is loop.index or value not in induction.inner:
        return True
    return (
        isinstance(value, Compute)
        and is_always_defined(value)
        and all(can_hoist(arg, loop, induction) for arg in value.args)
    )


def hoisted(value: Value, loop: Loop, index: str, text_of: Callable[[Value], str]) -> str:
    """Its text in the pass `index`. `text_of` gives the values from outside the loop."""
    inner = Induction(loop).inner

    def text(part: Value) -> str:
        if isinstance(part, Compute) and part in inner:
            return expressions.compute(part, [text(arg) for arg in part.args])
        return index if part is loop.index else text_of(part)

    return text(value)
