"""Recognises loops whose passes may run in any order and then be merged: sums, maxima, argmax."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.folding import identity, is_constant
from lanewise._compiler.ir import Compute, Const, Loop, Statement, Value
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.passes.accumulators import accumulators

# The ways in which a new value can stand to the best so far, each with an example of the two.
_CASES = {
    "less": (0.0, 1.0),
    "equal": (1.0, 1.0),
    "greater": (1.0, 0.0),
    "new is NaN": (math.nan, 0.0),
    "best is NaN": (0.0, math.nan),
    "both are NaN": (math.nan, math.nan),
}
# For those with a NaN, whether the new value is one, and whether the best is.
NAN_CASES = {
    name: (math.isnan(new), math.isnan(best))
    for name, (new, best) in _CASES.items()
    if "NaN" in name
}
_EXACT = ("min", "max", "and", "or", "xor")
_LOGIC = ("lt", "le", "eq", "ne", "and", "or", "xor", "not")


class Selection(NamedTuple):
    """The carried `members` all keep the values of one pass: the last in which `decision` took.

    It is an `If` or a select, which takes where its condition is `side`, or a minimum or maximum.
    It takes in the `cases` that the new value of the member `key` may stand in to the old. With no
    key, the choice does not depend on earlier passes. Each side of an `If` may make a selection.
    If it `is_orderless`, equal keys have equal bits and are all that it keeps.
    """

    members: tuple[int, ...]
    decision: ir.If | Compute
    side: bool
    key: int | None
    cases: frozenset[str]
    is_orderless: bool = False


class Reductions(NamedTuple):
    """`operations` merge the parts of the other carried values, by position, in any order."""

    operations: dict[int, str]
    selections: list[Selection]

    def starts(self, inits: Sequence[Value]) -> list[Value]:
        """What each part starts from. It does no harm to repeat the first value of a maximum."""
        return [
            Const(-0.0, init.type) if self.operations.get(k) in ("add", "xor") else init
            for k, init in enumerate(inits)
        ]


def find_reductions(loop: Loop) -> Reductions | None:
    """None if some pass needs a carried value for anything but to update it."""
    if loop.index.count is None or loop.alive is not None:
        return None
    return _Matcher(loop).match() if loop.carried else Reductions({}, [])


class _Update(NamedTuple):
    """`node` makes a carried value take `new`, inside the sides of branches that `path` lists."""

    node: ir.If | Compute
    side: bool
    new: Value
    path: tuple[tuple[ir.If | Compute, bool], ...]


class _Matcher:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.nodes = loop, list(ir.walk(*loop.body.statements))
        self.choices: dict[Value, tuple[ir.If | Compute, Value, Value, Value]] = {}
        feeds: dict[Any, list[Any]] = defaultdict(list)
        for node in self.nodes:
            for merged, sources in ir.merges(node):
                for source in sources:
                    feeds[source].append(merged)
                if isinstance(node, ir.If):
                    self.choices[merged] = node, node.condition, *sources
            if isinstance(node, ir.If):
                feeds[node.condition] += [*node.results, *filter(_acts, ir.walk(node))]
            elif isinstance(node, Loop):
                feeds[node.index.count].append(node)
                feeds[None if node.alive is None else node.carried[node.alive]].append(node)
            else:
                for operand in ir.operands(node):
                    feeds[operand].append(node)
            if isinstance(node, Compute) and node.op == "select":
                self.choices[node] = node, node.args[0], node.args[1], node.args[2]
        self.reach = [ir.reachable(feeds, [carried]) for carried in loop.carried]

    def needs(self, thing: Any) -> set[int]:
        """The positions of the carried values that it depends on."""
        return {k for k, reached in enumerate(self.reach) if thing in reached}

    def match(self) -> Reductions | None:
        loop, sums = self.loop, accumulators(self.loop, integers=True)
        if any(_acts(node) and self.needs(node) for node in self.nodes):
            return None
        operations = {}
        groups: dict[Any, dict[int, _Update]] = defaultdict(dict)
        for k, end in enumerate(loop.body.yields):
            if k in sums and self.needs(end) == {k}:
                operations[k] = "add"
                continue
            update = self.update_of(end, loop.carried[k], ())
            if update is None:
                return None
            if isinstance(update.node, Compute) and update.node.op in _EXACT:
                operations[k] = update.node.op
            elif loop.reverse or not all(isinstance(node, ir.If) for node, _ in update.path):
                return None
            else:
                groups[condition_of(update.node), update.side, update.path][k] = update
        selections = [found for group in groups.values() if (found := self.selection(group))]
        return Reductions(operations, selections) if len(selections) == len(groups) else None

    def update_of(self, value: Value, carried: Value, path: Any) -> _Update | None:
        if isinstance(value, Compute) and value.op == "detach":
            return self.update_of(value.args[0], carried, path)
        if value in self.choices:
            node, condition, then, orelse = self.choices[value]
            side, new = (True, then) if orelse is carried else (False, orelse)
            if carried not in (then, orelse):
                return None
            if not self.needs(new):
                return _Update(node, side, new, path)
            inside = (*path, (node, side))
            return None if self.needs(condition) else self.update_of(new, carried, inside)
        if isinstance(value, Compute) and value.op in (*_EXACT, "minimum", "maximum"):
            others = [arg for arg in value.args if arg is not carried]
            if len(others) == 1 and not self.needs(others[0]):
                return _Update(value, True, others[0], path)
        return None

    def selection(self, group: dict[int, _Update]) -> Selection | None:
        node, side, _, _ = next(iter(group.values()))
        condition = condition_of(node)
        keys = self.needs(condition)
        if not keys:
            return Selection(tuple(group), node, side, None, frozenset(_CASES))
        key = keys.pop()
        if keys or key not in group:
            return None
        cases = set()
        for name, (new, best) in _CASES.items():
            given = {group[key].new: new, self.loop.carried[key]: best}
            if isinstance(condition, Compute) and condition.op in ("minimum", "maximum"):
                a, b = (given[arg] for arg in condition.args)
                keeps_first = math.isnan(a) or (a < b if condition.op == "minimum" else a > b)
                holds = [keeps_first == (condition.args[0] is group[key].new)]
            else:
                tests = filter(self.needs, self.conjuncts(condition)) if side else [condition]
                holds = [self.outcome(test, given) for test in tests]
            if None in holds:
                return None
            if all(holds) == side:
                cases.add(name)
        # Otherwise the cases are no order, and the result depends on more than the winner.
        is_order = ("less" in cases) != ("greater" in cases)
        is_order &= not {"new is NaN", "best is NaN"} <= cases or group[key].new.type == ir.INT
        # Only a first value can then be a NaN or -0.0, and every part starts from that one.
        is_size = getattr(group[key].new, "op", "") == "abs" and len(group) == 1
        is_orderless = is_size and cases in ({"less"}, {"greater"})
        found = Selection(tuple(group), node, side, key, frozenset(cases), is_orderless)
        return found if is_order else None

    def conjuncts(self, test: Value) -> list[Value]:
        if isinstance(test, Compute) and test.op == "and":
            return self.conjuncts(test.args[0]) + self.conjuncts(test.args[1])
        if test in self.choices and is_constant(self.choices[test][3], False):
            return self.conjuncts(self.choices[test][1]) + self.conjuncts(self.choices[test][2])
        return [test]

    def outcome(self, value: Value, given: dict[Value, float]) -> Any:
        """What it is for these numbers, if it is made of nothing but comparisons between them."""
        for known, number in given.items():
            if self.is_same(value, known):
                return None if value.type == ir.BOOL else number
        if isinstance(value, Const):
            return value.value if value.type == ir.BOOL else None
        if value in self.choices:
            name, args = "select", self.choices[value][1:]
        elif isinstance(value, Compute) and value.op in _LOGIC:
            name, args = value.op, value.args  # type: ignore[assignment]
        else:
            return None
        found, exact = [self.outcome(arg, given) for arg in args], OPERATIONS[name].exact
        return None if None in found or exact is None or value.type != ir.BOOL else exact(*found)

    def is_same(self, a: Value, b: Value) -> bool:
        """Loads of scratch arrays are not shared, so `if t[i] > best: best = t[i]` has two."""
        if identity(a) == identity(b):
            return True
        if isinstance(a, Compute) and isinstance(b, Compute):
            return (a.op, a.type) == (b.op, b.type) and all(map(self.is_same, a.args, b.args))
        if not (isinstance(a, ir.Load) and isinstance(b, ir.Load) and a.array is b.array):
            return False
        uses = [n for n in self.nodes if isinstance(n, ir.Load | ir.Store) and n.array is a.array]
        if a not in uses or b not in uses:
            return False
        first, last = sorted(map(uses.index, (a, b)))
        is_kept = all(isinstance(node, ir.Load) for node in uses[first:last])
        return is_kept and all(map(self.is_same, a.indices, b.indices))


def condition_of(decision: ir.If | Compute) -> Value:
    """A minimum or a maximum stands for its own."""
    if isinstance(decision, ir.If):
        return decision.condition
    return decision.args[0] if decision.op == "select" else decision


def _acts(node: Statement) -> bool:
    """Whether it matters that it runs only when the plain loop would run it."""
    return not isinstance(node, Compute | ir.Load | ir.If)
