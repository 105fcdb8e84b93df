"""Applies the derivative rules of `operations`, for both modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise._compiler import elementary
from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import Compute, Const, Value
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.passes.expand import inline


def times_partial(
    builder: Builder,
    node: Compute,
    position: int,
    change: Value,
    get: Callable[[Value], Value],
    is_tangent: bool = False,
) -> Value:
    """`change` times the derivative of `node` by one operand. `get` fetches a value."""
    rule = OPERATIONS[node.op].partials[position]
    assert rule is not None
    terms = [Term(builder, value, get) for value in (node, *node.args)]
    result: Term = rule(Term(builder, change, is_tangent=is_tangent), *terms)
    return result.fetch()


def _arithmetic(op: str, swapped: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: a.apply(op, b, a) if swapped else a.apply(op, a, b)


class Term:
    """A value on which Python's operators build IR, as does any operation called as a method.

    It is fetched only when it is used, since that may put it on the tape. `is_tangent` marks
    the change in forward mode.
    """

    def __init__(
        self,
        builder: Builder,
        value: Value,
        get: Callable[[Value], Value] = lambda value: value,
        is_tangent: bool = False,
    ) -> None:
        self.builder, self.type, self.fetch = builder, value.type, partial(get, value)
        self.is_tangent = is_tangent

    def like(self, number: float) -> Term:
        return Term(self.builder, Const(number, self.type))

    def apply(self, op: str, *operands: Term | float) -> Term:
        args = (x.fetch() if isinstance(x, Term) else x for x in operands)
        return Term(self.builder, self.builder.op(op, *args))

    def digamma(self) -> Term:
        """Written out, so that every device has it, and every derivative of it."""
        callee = elementary.digamma(self.type)
        return Term(self.builder, inline(self.builder, callee, [self.fetch()], lambda *_: None))

    def __getattr__(self, op: str) -> Callable[..., Term]:
        return partial(self.apply, op, self)

    def __neg__(self) -> Term:
        return self.apply("neg", self)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", swapped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", swapped=True)
    __mul__, __and__ = _arithmetic("mul"), _arithmetic("and")
