"""Finds bounds on the integers that loops carry. They drop checks, and let lanes use 32 bits."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler import ir
from lanewise._compiler.folding import is_constant
from lanewise._compiler.ir import INT, INT_MAX, INT_MIN, Compute, Loop, Program, Value
from lanewise._compiler.operations import interval
from lanewise._compiler.rewriter import Rewriter

Range = tuple[int, int]

# The sum of two such numbers still fits in 32 bits.
_SMALL = 2**30 - 1


def bound_carried_integers(program: Program) -> Program:
    """A later rewrite would forget the bounds."""
    loops = (node for node in ir.walk(*program.body.statements) if isinstance(node, Loop))
    carries = any(value.type == INT for loop in loops for value in loop.carried)
    return _Bounder(program).rewrite(program) if carries else program


class _Bounder(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        # For a bool that a branch makes, as in `a and b`, the values that hold wherever it does.
        self.implied = {
            result: (node.condition, then)
            for node in ir.walk(*program.body.statements)
            if isinstance(node, ir.If)
            for result, (then, orelse) in ir.merges(node)
            if result.type == ir.BOOL and is_constant(orelse, False)
        }

    def loop(self, old: Loop) -> None:
        inside, after = self.solve(old)

        def body(index: Value, carried: list[Value]) -> list[Value]:
            for k, (low, high) in inside.items():
                carried[k].low, carried[k].high = low, high
            return self.one_pass(old, index, carried)

        inits = self.each(old.inits)
        ends = self.loop_like(old, inits, body)
        for k, (low, high) in after.items():
            if ends[k] is not inits[k]:
                ends[k].low, ends[k].high = low, high
        self.bind(old.results, ends)

    def solve(self, loop: Loop) -> tuple[dict[int, Range], dict[int, Range]]:
        """The ranges as a pass starts, and at the end. A guess widens until a pass keeps it."""
        firsts = {k: self.range_of(v, {}) for k, v in enumerate(loop.inits) if v.type == INT}
        guesses = {
            k: [(min(low, 0), max(high, 0)), (0, _SMALL), (-_SMALL, _SMALL), (INT_MIN, INT_MAX)]
            for k, (low, high) in firsts.items()
        }
        entering = self.going_on(loop, loop.inits, {})
        while guesses:
            known = self.ranges_in_pass(loop, {k: each[0] for k, each in guesses.items()})
            returning = self.going_on(loop, loop.body.yields, known)
            inside = {k: _hull(entering[k], returning[k]) for k in guesses}
            wrong = [each for k, each in guesses.items() if _hull(each[0], inside[k]) != each[0]]
            if not wrong:
                known = self.ranges_in_pass(loop, inside)
                ends = {k: self.range_of(loop.body.yields[k], known) for k in guesses}
                return inside, {k: _hull(firsts[k], ends[k]) for k in guesses}
            for each in wrong:
                del each[0]
        return {}, {}

    def range_of(self, value: Value, known: dict[Value, Range]) -> Range:
        return known.get(value) or (self.value(value).low, self.value(value).high)

    def ranges_in_pass(self, loop: Loop, starts: dict[int, Range]) -> dict[Value, Range]:
        known = {loop.carried[k]: start for k, start in starts.items()}

        def visit(block: ir.Block) -> None:
            for node in block.statements:
                if isinstance(node, ir.If):
                    visit(node.then)
                    visit(node.orelse)
                    for result, sides in ir.merges(node):
                        known[result] = _hull(*(self.range_of(side, known) for side in sides))
                elif isinstance(node, Compute) and node.type == INT:
                    args = [Value(arg.type, "", *self.range_of(arg, known)) for arg in node.args]
                    known[node] = interval(node.op, args)

        visit(loop.body)
        return known

    def going_on(
        self, loop: Loop, values: Sequence[Value], known: dict[Value, Range]
    ) -> list[Range]:
        """The ranges of `values`, given that the loop makes another pass with them."""
        known = dict(known)
        tests = [] if loop.alive is None else [values[loop.alive]]
        while tests:
            test = tests.pop()
            tests += self.implied.get(test, ())
            if isinstance(test, Compute) and test.op == "and":
                tests += test.args
            elif isinstance(test, Compute) and test.op in ("lt", "le") and test.args[0].type == INT:
                (low, most), (least, high) = (self.range_of(arg, known) for arg in test.args)
                gap = test.op == "lt"
                known[test.args[0]] = low, max(min(most, high - gap), low)
                known[test.args[1]] = min(max(least, low + gap), high), high
        return [self.range_of(value, known) for value in values]


def _hull(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])
