"""Plain accumulators: the only floating sums that may be fused, reordered or summed in blocks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from lanewise._compiler import ir, ranges
from lanewise._compiler.ir import Compute, Const, Loop, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.rewriter import Rewriter

# A longer sum is made in blocks, or in a wider type.
MAX_PLAIN_TERMS = 2048


def count_uses(*statements: ir.Statement) -> Counter[Value]:
    return Counter(value for node in ir.walk(*statements) for value in ir.operands(node))


def lone_product(term: Value, uses: Counter[Value]) -> tuple[Value, Value, bool] | None:
    """A term's factors, and whether it is negated, if it is a product that nothing else needs."""
    negated = isinstance(term, Compute) and term.op == "neg"
    product = term.args[0] if isinstance(term, Compute) and negated else term
    if isinstance(product, Compute) and product.op == "mul" and uses[product] == 1:
        return product.args[0], product.args[1], negated
    return None


def accumulators(loop: Loop, integers: bool = False) -> dict[int, dict[Compute, int]]:
    """The carried floats, or numbers, that the loop only adds to and never reads, by position.

    Each comes with its additions, and which operand of each is the running total.
    """
    types = (ir.F32, ir.F64, ir.INT) if integers else (ir.F32, ir.F64)
    numbers = [k for k, value in enumerate(loop.carried) if value.type in types]
    if not numbers:
        return {}
    nodes = list(ir.walk(loop))
    uses = count_uses(loop)
    sources = {value: pair for node in nodes for value, pair in ir.merges(node)}
    # One edge for each use of a value that only passes it on or adds to it.
    onward: dict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Compute) and node.op in ("add", "sum", "sub", "select"):
            for arg in {"sub": node.args[:1], "select": node.args[1:]}.get(node.op, node.args):
                onward[arg].append(node)
        elif isinstance(node, ir.If | Loop):
            for merged, pair in ir.merges(node):
                if isinstance(node, ir.If) or merged in node.carried:
                    for source in pair:
                        onward[source].append(merged)
    exits = {
        carried: result
        for node in nodes[1:]
        if isinstance(node, Loop)
        for carried, result in zip(node.carried, node.results, strict=True)
    }

    def additions(start: Value) -> dict[Compute, int] | None:
        chain, pending = {start: None}, [start]
        while pending:
            value = pending.pop()
            if uses[value] != len(onward[value]):
                return None
            for following in onward[value] + ([exits[value]] if value in exits else []):
                if following not in chain:
                    chain[following] = None
                    pending.append(following)
        found = {}
        for value in chain:
            if isinstance(value, Compute) and value.op != "select":
                found[value] = 0 if value.args[0] in chain else 1
                if sum(arg in chain for arg in value.args) != 1:
                    return None
                continue
            inputs = value.args[1:] if isinstance(value, Compute) else sources[value]
            if value is not start and value in loop.carried:
                return None
            if not all(source in chain for source in (inputs[1:] if value is start else inputs)):
                return None
        return found

    chains = {k: additions(loop.carried[k]) for k in numbers}
    return {k: chain for k, chain in chains.items() if chain}


def has_loops(program: Program) -> bool:
    return any(isinstance(node, Loop) for node in ir.walk(*program.body.statements))


def mark_accumulators(program: Program) -> Program:
    """Turn additions to plain accumulators into `sum`, which survives when the loop is unrolled."""
    return _Marker().rewrite(program)


class _Marker(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[Compute, int] = {}
        self.cells: set[ir.Store] = set()

    def loop(self, old: Loop) -> None:
        for additions in accumulators(old).values():
            self.totals.update(additions)
        self.cells.update(_cell_accumulators(old))
        super().loop(old)

    def compute(self, old: Compute) -> None:
        if old not in self.totals:
            super().compute(old)
            return
        total, term = self.each(old.args[::-1] if self.totals[old] else old.args)
        term = self.builder.op("neg", term) if old.op == "sub" else term
        self.define(old, self.builder.op("sum", total, term))

    def store(self, old: ir.Store) -> None:
        super().store(replace(old, mode="sum") if old in self.cells else old)


def _cell_accumulators(loop: Loop) -> list[ir.Store]:
    """The floating additions to cells that the loop neither reads nor sets."""
    adds = [n for n in ir.walk(loop) if isinstance(n, ir.Store) and n.mode == "add"]
    adds = [add for add in adds if ir.is_float(add.array.type)]
    if not adds:
        return []
    induction = Induction(loop)

    def never_meet(a: Value, b: Value) -> bool:
        gaps = ranges.difference(a, b, -1), ranges.difference(b, a, -1)
        is_still = 0 in (induction.step(a), induction.step(b))
        return is_still and any(ranges.is_non_negative(gap, []) for gap in gaps)

    return [
        add
        for add in adds
        if all(
            (isinstance(other, ir.Store) and other.mode != "set")
            or any(map(never_meet, add.indices, other.indices))
            for other in induction.accesses[add.array]
        )
    ]


def sum_in_blocks(program: Program, block: int, past: int = 0) -> Program:
    """Keep long sums accurate: add up `block` terms at a time, and compensate between blocks.

    A sum of at most `past` terms, counted through a whole nest of loops, is left as it is.
    """
    return _Blocker(block, max(block, past)).rewrite(program) if has_loops(program) else program


def _terms(statements: Sequence[ir.Statement], additions: Collection[Compute]) -> int:
    """The most of these additions that the statements can run."""
    return sum(
        (node.index.high + 1 if isinstance(node, Loop) else 1)
        * max((_terms(block.statements, additions) for block in ir.blocks_of(node)), default=0)
        + (node in additions)
        for node in statements
    )


class _Blocker(Rewriter):
    def __init__(self, block: int, past: int) -> None:
        super().__init__()
        self.terms, self.past = block, past
        self.long: set[Compute] = set()

    def loop(self, old: Loop) -> None:
        totals, passes = {}, old.index.high + 1
        for k, additions in accumulators(old).items() if passes > 1 else ():
            each = _terms(old.body.statements, additions)
            if each * passes > (self.past if self.long.isdisjoint(additions) else self.terms):
                self.long.update(additions)
                totals[k] = each
        if not totals:
            super().loop(old)
            return
        length = 1 << (max(self.terms // max(totals.values()), 1).bit_length() - 1)
        if old.index.count is None or old.alive is not None or length == 1:
            self.with_pauses(old, list(totals), length)
        else:
            self.in_two_loops(old, list(totals), length, self.value(old.index.count))

    def in_two_loops(self, old: Loop, totals: list[int], length: int, count: Value) -> None:
        """An inner loop makes each block, and can still be vectorised."""
        builder, op, width = self.builder, self.builder.op, len(old.carried)

        def one_block(number: Value, state: list[Value]) -> list[Value]:
            first = op("mul", number, length)

            def body(offset: Value, carried: list[Value]) -> list[Value]:
                index = op("add", first, offset)
                builder.assume(op("lt", index, count))
                return self.one_pass(old, index, carried)

            inits = state[:width]
            # What the last addition lost starts the next block, so losses never pile up.
            for k, lost in zip(totals, state[width:], strict=True):
                inits[k] = lost
            ends = self.loop_like(old, inits, body, op("min", op("sub", count, first), length))
            for k in totals:
                ends[k], lost = self.two_sum(state[k], ends[k])
                ends.append(lost)
            return ends

        # A count near the lowest integer must not wrap.
        last = op("sub", count if count.low > ir.INT_MIN else op("max", count, 0), 1)
        blocks = op("add", op("floordiv", last, length), 1)
        inits = self.each(old.inits) + [Const(-0.0, old.carried[k].type) for k in totals]
        self.bind(old.results, builder.loop(blocks, inits, one_block, reverse=old.reverse))

    def with_pauses(self, old: Loop, totals: list[int], length: int) -> None:
        """Every `length` passes, the running total moves into a second one."""
        op, width = self.builder.op, len(old.carried)

        def move(state: list[Value]) -> list[Value]:
            state = list(state)
            for place, k in enumerate(totals, width):
                state[place], state[k] = self.two_sum(state[place], state[k])
            return state

        def body(index: Value, carried: list[Value]) -> list[Value]:
            state = self.one_pass(old, index, carried) + carried[width:]
            is_due = op("eq", op("mod", index, length), length - 1)
            return self.builder.branch(is_due, lambda: move(state), state.copy)

        inits = self.each(old.inits) + [Const(-0.0, old.carried[k].type) for k in totals]
        ends = self.loop_like(old, inits, body)
        for place, k in enumerate(totals, width):
            ends[k] = op("add", ends[place], ends[k])
        self.bind(old.results, ends)

    def two_sum(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Knuth's error-free addition: the rounded sum, and what the rounding lost, or -0.0."""
        op = self.builder.op
        total = op("add", a, b)
        share = op("sub", total, a)
        error = op("add", op("sub", a, op("sub", total, share)), op("sub", b, share))
        helps = op("and", op("lt", op("abs", error), math.inf), op("ne", error, 0))
        return total, self.builder.select(helps, error, Const(-0.0, a.type))
