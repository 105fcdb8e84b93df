"""How the sweep back gets each value of the run forward: in scope, recomputed, or from the tape.

Memory is never rewound. A loaded value that the sweep needs is recorded like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder, merge_of
from lanewise._compiler.ir import Block, Value
from lanewise._compiler.operations import OPERATIONS

_MAX_RECOMPUTED_DEPTH = 8
_MAX_DEPTH_FROM_TAPE = 3


@dataclass(eq=False)
class Scope:
    """One block of the program, while it is being swept.

    The values of a `direct` block are still in scope. A loop's body keeps its `saved` ones on the
    tape, and a side of a branch hands them out as further results.
    """

    parent: Scope | None
    direct: bool = False
    is_loop: bool = False
    saved: dict[Value, Value] = field(default_factory=dict)
    index: dict[Value, Value] = field(default_factory=dict)

    @property
    def home(self) -> Scope:
        """The nearest scope that is not a side of a branch."""
        return self if self.direct or self.is_loop or self.parent is None else self.parent.home


class Record:
    def __init__(self, builder: Builder, tape: int) -> None:
        self.builder = builder
        self.tape = tape
        self.owners: dict[Value, Scope] = {}
        # For a load that was recorded once for many passes, what gets it.
        self.kept: dict[Value, Callable[[], Value]] = {}
        # For a pop that was dropped after its uses were made, the value that stands for it.
        self.stand_ins: dict[Value, Value] = {}

    def enter(self, scope: Scope, block: Block, *parameters: Value) -> None:
        self.owners.update(dict.fromkeys(parameters, scope))
        for node in block.statements:
            self.owners.update(dict.fromkeys(ir.results_of(node), scope))

    def get(self, value: Value) -> Value:
        scope = self.owners.get(value)
        if scope is None or scope.direct:
            return value
        if value in scope.index:
            return scope.index[value]
        if value in self.kept:
            return self.kept[value]()
        if self._is_cheap(value, scope.home, _MAX_RECOMPUTED_DEPTH):
            return self._recompute(value)
        if value not in scope.saved:
            if scope.is_loop:
                scope.saved[value] = ir.Pop(ir.Slot(value.type, self.tape))
            else:
                assert scope.parent is not None
                scope.saved[value] = merge_of(value, ir.Undefined(value.type))
                self.owners[scope.saved[value]] = scope.parent
        return scope.saved[value] if scope.is_loop else self.get(scope.saved[value])

    def restore(self, scope: Scope) -> list[ir.Statement]:
        """What starts a pass on the way back. A value that follows from others is not taped."""
        spare = [value for value in scope.saved if self._follows(value, scope)]
        dropped = {value: scope.saved.pop(value) for value in spare}
        pops = [pop for pop in reversed(scope.saved.values()) if isinstance(pop, ir.Pop)]
        for pop in pops:
            pop.slot.tape = self.tape
        outer, self.builder = self.builder, Builder()

        def make(value: Value) -> Value:
            if value in scope.saved or self._is_cheap(value, scope, _MAX_RECOMPUTED_DEPTH):
                return self.get(value)
            assert isinstance(value, ir.Compute)
            return self.builder.op(value.op, *map(make, value.args), type_=value.type)

        for value, unused in dropped.items():
            assert isinstance(unused, ir.Pop)
            self.stand_ins[unused] = make(value)
            self.builder.emit(unused)
        steps, self.builder = self.builder.block.statements, outer
        return [*pops, *steps]

    def _follows(self, value: Value, scope: Scope, depth: int = _MAX_DEPTH_FROM_TAPE) -> bool:
        if not isinstance(value, ir.Compute) or not ir.is_float(value.type) or not depth:
            return False
        return not OPERATIONS[value.op].is_taped and all(
            arg in scope.saved
            or self._is_cheap(arg, scope, _MAX_RECOMPUTED_DEPTH)
            or self._follows(arg, scope, depth - 1)
            for arg in value.args
        )

    def _is_cheap(self, value: Value, home: Scope, depth: int, decides: bool = False) -> bool:
        """A value that `decides` a branch or an index must come out the same to the last bit."""
        scope = self.owners.get(value)
        if scope is None or scope.direct or scope.home is not home or value in scope.index:
            return True
        if value in self.kept:
            return True
        decides |= not ir.is_float(value.type)
        if decides and isinstance(value, ir.Compute) and value.op == "sum":
            return False
        repeatable = (
            (isinstance(value, ir.Compute) and not OPERATIONS[value.op].is_taped)
            or (isinstance(value, ir.Load) and value.array.role == "input")
            or isinstance(value, ir.Bound)
        )
        if not repeatable or not depth:
            return False
        assert isinstance(value, ir.Compute | ir.Load | ir.Bound)
        return all(self._is_cheap(arg, home, depth - 1, decides) for arg in ir.operands(value))

    def _recompute(self, value: Value) -> Value:
        builder = self.builder
        if isinstance(value, ir.Compute):
            return builder.op(value.op, *map(self.get, value.args), type_=value.type)
        if isinstance(value, ir.Load):
            return builder.load(value.array, [self.get(index) for index in value.indices])
        assert isinstance(value, ir.Bound)
        index, size = self.get(value.index), self.get(value.size)
        return builder.select(builder.op("lt", index, 0), builder.op("add", index, size), index)
