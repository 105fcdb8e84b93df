"""Plain accumulators: the only floating sums that may be fused, reordered or summed in blocks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Const, Loop, Program, Value
from lanewise._compiler.rewriter import Rewriter


def count_uses(*statements: ir.Statement) -> Counter[Value]:
    return Counter(value for node in ir.walk(*statements) for value in ir.operands(node))


def lone_product(term: Value, uses: Counter[Value]) -> tuple[Value, Value, bool] | None:
    """A term's factors, and whether it is negated, if it is a product that nothing else needs."""
    negated = isinstance(term, Compute) and term.op == "neg"
    product = term.args[0] if isinstance(term, Compute) and negated else term
    if isinstance(product, Compute) and product.op == "mul" and uses[product] == 1:
        return product.args[0], product.args[1], negated
    return None


def accumulators(loop: Loop) -> dict[int, dict[Compute, int]]:
    """The carried floats that the loop only adds to and never reads, by position.

    Each comes with its additions, and which operand of each is the running total.
    """
    floats = [k for k, value in enumerate(loop.carried) if ir.is_float(value.type)]
    if not floats:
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

    chains = {k: additions(loop.carried[k]) for k in floats}
    return {k: chain for k, chain in chains.items() if chain}


def _has_loops(program: Program) -> bool:
    return any(isinstance(node, Loop) for node in ir.walk(*program.body.statements))


def mark_accumulators(program: Program) -> Program:
    """Turn their additions into `sum`, which survives when the loop is unrolled."""
    return _Marker().rewrite(program)


class _Marker(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[Compute, int] = {}

    def loop(self, old: Loop) -> None:
        for additions in accumulators(old).values():
            self.totals.update(additions)
        super().loop(old)

    def compute(self, old: Compute) -> None:
        if old not in self.totals:
            super().compute(old)
            return
        total, term = self.each(old.args[::-1] if self.totals[old] else old.args)
        term = self.builder.op("neg", term) if old.op == "sub" else term
        self.define(old, self.builder.op("sum", total, term))


def sum_in_blocks(program: Program, block: int, past: int = 0) -> Program:
    """Keep long sums accurate: add up `block` terms at a time, and compensate between blocks.

    A loop of at most `past` passes is left whole.
    """
    return _Blocker(block, max(block, past)).rewrite(program) if _has_loops(program) else program


class _Blocker(Rewriter):
    def __init__(self, block: int, past: int) -> None:
        super().__init__()
        self.length, self.past = block, past

    def loop(self, old: Loop) -> None:
        count = None if old.index.count is None else self.value(old.index.count)
        is_long = count is not None and count.high > self.past
        totals = list(accumulators(old)) if is_long and old.alive is None else []
        if count is None or not totals:
            super().loop(old)
            return
        builder, op, width = self.builder, self.builder.op, len(old.carried)
        zeros = [Const(-0.0, old.carried[k].type) for k in totals]

        def one_block(number: Value, state: list[Value]) -> list[Value]:
            first = op("mul", number, self.length)

            def body(offset: Value, carried: list[Value]) -> list[Value]:
                index = op("add", first, offset)
                builder.assume(op("lt", index, count))
                self.bind([old.index, *old.carried], [index, *carried])
                return self.block(old.body)

            inits = state[:width]
            # What the last addition lost starts the next block, so losses never pile up.
            for k, lost in zip(totals, state[width:], strict=True):
                inits[k] = lost
            ends = self.loop_like(old, inits, body, op("min", op("sub", count, first), self.length))
            for k, zero in zip(totals, zeros, strict=True):
                ends[k], error = self.two_sum(state[k], ends[k])
                helps = op("and", op("lt", op("abs", error), math.inf), op("ne", error, 0))
                ends.append(builder.select(helps, error, zero))
            return ends

        blocks = op("add", op("floordiv", op("sub", count, 1), self.length), 1)
        ends = builder.loop(blocks, self.each(old.inits) + zeros, one_block, reverse=old.reverse)
        self.bind(old.results, ends)

    def two_sum(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Knuth's error-free addition: the rounded sum, and what the rounding lost."""
        op = self.builder.op
        total = op("add", a, b)
        share = op("sub", total, a)
        return total, op("add", op("sub", a, op("sub", total, share)), op("sub", b, share))


def accumulate_in_registers(program: Program) -> Program:
    """Where a loop adds to one cell on every pass, add up first and touch the cell once."""
    return _Gatherer().rewrite(program) if _has_loops(program) else program


class _Gatherer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.running: dict[ir.Store, Value] = {}

    def store(self, old: ir.Store) -> None:
        if old in self.running:
            self.running[old] = self.builder.op("sum", self.running[old], self.value(old.value))
        else:
            super().store(old)

    def loop(self, old: Loop) -> None:
        count, builder, width = old.index.count, self.builder, len(old.carried)
        stores = _steady_sums(old) if count is not None and old.alive is None else []
        if count is None or not stores:
            super().loop(old)
            return

        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.bind([old.index, *old.carried], [index, *carried])
            self.running.update(zip(stores, carried[width:], strict=True))
            return self.block(old.body) + [self.running.pop(store) for store in stores]

        zeros = [Const(-0.0, store.value.type) for store in stores]
        ends = self.loop_like(old, self.each(old.inits) + zeros, body)
        self.bind(old.results, ends)

        def flush() -> None:
            for store, total in zip(stores, ends[width:], strict=True):
                builder.store(self.array(store.array), self.each(store.indices), total, "sum")

        # The indices are known to be in range only if the loop ran.
        builder.branch(builder.op("lt", 0, self.value(count)), flush)


def _steady_sums(loop: Loop) -> list[ir.Store]:
    nodes = list(ir.walk(loop))
    inner = {value for node in nodes for value in ir.definitions(node)}
    used_otherwise = {
        node.array
        for node in nodes
        if isinstance(node, ir.Load | ir.Alloc)
        or (isinstance(node, ir.Store) and node.mode != "sum")
    }
    return [
        node
        for node in loop.body.statements
        if isinstance(node, ir.Store)
        and node.array not in used_otherwise
        and inner.isdisjoint(node.indices)
    ]
