"""Lowers a program's statements, for one item or for one item in each lane.

Lanes that do not take a branch, or have left a loop, are idle: `mask` is false for them. Code that
touches memory or can fail runs only while some lane is at work, so its scalars are always valid.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import INT, Array, Block, Compute, Const, Program, Value
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.passes.accumulators import accumulators, count_uses, lone_product
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.cpu.codegen import prefetch, rows
from lanewise._devices.cpu.codegen.arithmetic import Arithmetic
from lanewise._devices.cpu.codegen.clashes import passes_may_clash
from lanewise._devices.cpu.codegen.llvm_text import (
    ELEMENTS,
    NO_UNROLLING,
    NO_VECTORS,
    Operand,
    Variable,
    constant,
    i64,
)
from lanewise._devices.cpu.codegen.memory import Memory, constant_table, dense_strides
from lanewise._devices.cpu.codegen.narrow import NarrowVariable, computes_in_32_bits, fits_32_bits
from lanewise._devices.cpu.codegen.outer_products import Panels
from lanewise._devices.cpu.codegen.polling import polled_loops
from lanewise._devices.cpu.codegen.runtime import Runtime, Tape
from lanewise._devices.cpu.codegen.shared_sums import SharedSums, count_true, is_nonzero
from lanewise._devices.cpu.codegen.storage import Storage
from lanewise._devices.cpu.target import Target

_MAX_UNGUARDED_STEPS, _MAX_UNGUARDED_DIVISIONS = 24, 2
_MAX_UNSWITCHED_STEPS = 400
SUMS_IN_A_TILE = 6


class Body:
    def __init__(
        self, program: Program, runtime: Runtime, target: Target, lanes: int, varying: set[Any]
    ) -> None:
        self.f = runtime.f
        self.runtime = runtime
        self.arithmetic = Arithmetic(self.f, target)
        self.lanes = lanes
        self.varying = varying
        self.values: dict[Value, Operand] = {}
        self.memory: dict[Array, Memory] = {}
        self.mask: Operand | None = None
        # The lanes that hold items of their own. In a last group, the others repeat one.
        self.real: Operand | None = None
        # Where whole vectors at the end of the lanes are never used, the others.
        self.live: Operand | None = None
        self.main_loop = prefetch.main_loop(program.body)
        self.ahead: list[prefetch.Stretch] = []
        # Outputs in place, whose cells are too many streams for the processor to follow.
        self.streamed: set[Array] = set()
        self.next_matrix: prefetch.Trickle | None = None
        self.uses = count_uses(*program.body.statements)
        self.work = polled_loops(program)
        # The outcomes of tests in the copy of a loop that `unswitch` is writing.
        self.decided: dict[Value, bool] = {}
        self.reorderable: set[Compute] = set()
        # The summed outputs that lanes add to directly, and those whose `terms` are only stored.
        self.unbuffered: set[Array] = set()
        self.exclusive: set[Array] = set()
        self.terms = Variable(self.f, i64(0))
        self.sums = SharedSums(self.f, lanes)
        self.ports: dict[Array, Panels] = {}
        self.has_items_in_lanes = bool(lanes)
        # For a load that has neighbours, those of them that are yet to be made.
        self.runs: dict[ir.Load, list[ir.Load]] = {}
        nodes = list(ir.walk(*program.body.statements))
        for array in dict.fromkeys(node.array for node in nodes if isinstance(node, ir.Load)):
            if array.data is not None:
                self.memory[array] = constant_table(self.f, array.data, array.type)
        numbers = sorted({node.slot.tape for node in nodes if isinstance(node, ir.Push)})
        self.tapes = {number: Tape(runtime) for number in numbers}

    def get(self, value: Value) -> Operand:
        if isinstance(value, Const):
            return constant(ELEMENTS[value.type], value.value)
        return self.values[value]

    def each(self, values: Sequence[Value]) -> list[Operand]:
        return [self.get(value) for value in values]

    def lanes_of(self, thing: Any) -> int:
        return self.lanes if thing in self.varying else 0

    def masked(self, condition: Operand) -> Operand:
        return condition if self.mask is None else self.f.binary("and", self.mask, condition)

    def anywhere(self, condition: Operand) -> Operand:
        return self.f.reduce("or", self.masked(condition)) if condition.lanes else condition

    def largest(self, count: Operand) -> Operand:
        if count.lanes and self.mask is not None:
            count = self.f.select(self.mask, count, 0)
        return self.f.reduce("smax", count)

    def block(self, block: Block) -> list[Operand]:
        outer, self.sums = self.sums, SharedSums(self.f, self.lanes)
        if self.has_items_in_lanes:
            self.runs |= rows.neighbouring_loads(block, self.memory, self.varying)
        for kind, nodes in itertools.groupby(block.statements, type):
            if kind is ir.Push:
                self.push([node for node in nodes if isinstance(node, ir.Push)])
            else:
                for node in nodes:
                    getattr(self, f"on_{kind.__name__}")(node)
        self.sums.finish()
        self.sums = outer
        return self.each(block.yields)

    def on_Compute(self, node: Compute) -> None:
        flags = "reassoc" if node in self.reorderable else ""
        if node.op == "sum":
            self.values[node] = self.accumulate(self.get(node.args[0]), node.args[1], flags)
        elif node in self.varying and computes_in_32_bits(node):
            result = self.arithmetic.compute(node, [self.narrow(arg) for arg in node.args])
            self.values[node] = self.f.cast("sext", result, ELEMENTS[node.type])
        else:
            self.values[node] = self.arithmetic.compute(node, self.each(node.args), flags)

    def narrow(self, value: Value) -> Operand:
        return self.f.cast("trunc", self.get(value), "i32" if value.type == INT else "i1")

    def accumulate(self, total: Operand, term: Value, flags: str = "") -> Operand:
        if self.lanes and self.arithmetic.target.has("avx512f") and self.is_lone_scale(term):
            # One masked instruction.
            t, p = self.each(ir.operands(term))  # type: ignore[arg-type]
            fused = self.arithmetic.multiply_add(t, p, total)
            return self.f.select(is_nonzero(self.f, t), fused, total)
        product = lone_product(term, self.uses)
        if product is None:
            return self.f.binary(f"fadd {flags}", total, self.get(term))
        (a, b), negated = self.each(product[:2]), product[2]
        return self.arithmetic.multiply_add(
            self.f.unary("fneg", a) if negated else a, b, total, flags
        )

    def is_lone_scale(self, term: Value) -> bool:
        return isinstance(term, Compute) and term.op == "scale" and self.uses[term] == 1

    def place(self, access: ir.Load | ir.Store) -> tuple[Memory, list[Operand]]:
        is_narrow = [index in self.varying and fits_32_bits(index) for index in access.indices]
        pairs = zip(access.indices, is_narrow, strict=True)
        return self.memory[access.array], [
            self.narrow(i) if fits else self.get(i) for i, fits in pairs
        ]

    def on_Load(self, node: ir.Load) -> None:
        run = self.runs.get(node)
        if run is None:
            memory, indices = self.place(node)
            self.values[node] = memory.load(indices, self.mask)
        elif run:
            memory, indices = self.place(run[0])
            loaded = rows.load_run(memory, indices, self.mask, len(run))
            self.values.update(zip(run, loaded, strict=True))
            run.clear()

    def on_Store(self, node: ir.Store) -> None:
        f, array, value = self.f, node.array, self.get(node.value)
        is_shared = array.summed or array in self.ports
        mask = self.masked(self.real) if self.real and is_shared else self.mask
        if array in self.ports:
            self.ports[array].store(array, self.each(node.indices), value, mask)
            return
        memory, indices = self.place(node)
        if array in self.streamed:
            size = self.lanes * memory.storage.size
            here = f.cast("ptrtoint", memory.places(indices, None), "i64")
            prefetch.fetch(f, [prefetch.Stretch(f.add(here, size), i64(size), None)])
        if array in self.exclusive:
            # As if it were added to zero.
            value = f.add(f.spread(value, self.lanes), 0.0)
            counts = is_nonzero(f, value)
            counts = counts if mask is None else f.binary("and", counts, mask)
            self.terms.set(f.add(self.terms.get(), count_true(f, counts)))
        if array in self.unbuffered:
            value = value if mask is None else f.select(mask, value, 0)
            self.sums.add(*rows.row_of(node), memory, indices, value, array in self.exclusive)
            return
        if node.mode != "set" and array not in self.exclusive:
            old = memory.load(indices, self.mask)
            if old.element != value.element:
                value = f.binary("fadd reassoc", old, f.cast("fpext", value, old.element))
            elif node.mode == "sum":
                value = self.accumulate(old, node.value)
            else:
                value = f.add(old, value)
        memory.store(indices, value, mask)

    def on_Bound(self, node: ir.Bound) -> None:
        f, index, size = self.f, self.get(node.index), self.get(node.size)
        position = index
        if node.index.low < 0:
            position = f.select(f.compare("slt", index, 0), f.add(index, size), index)
        ends = position, size
        if index.lanes and fits_32_bits(node.index) and fits_32_bits(node.size):
            ends = f.cast("trunc", position, "i32"), self.narrow(node.size)
        outside = self.anywhere(f.compare("uge", *ends))
        self.runtime.fail_if(outside, node.failure, [index, size])
        self.values[node] = position

    def on_Check(self, node: ir.Check) -> None:
        failed = self.anywhere(self.f.binary("xor", self.get(node.condition), 1))
        self.runtime.fail_if(failed, node.failure, self.each(node.payload))

    def on_Alloc(self, node: ir.Alloc) -> None:
        self.allocate(node.array, [self.largest(size) for size in self.each(node.array.shape)])

    def allocate(self, array: Array, shape: Sequence[Operand], type_: str = "") -> Memory:
        storage = Storage(type_ or array.type, type_ or array.type)
        cell_bytes = storage.size * (self.lanes or 1)
        base = self.runtime.reserve(shape, cell_bytes)
        strides = dense_strides(self.f, shape, cell_bytes)[1:]
        self.memory[array] = Memory(self.f, base, strides, storage, self.lanes, shape=shape)
        return self.memory[array]

    def push(self, nodes: list[ir.Push]) -> None:
        for number, group in itertools.groupby(nodes, lambda node: node.slot.tape):
            values = [self.f.spread(self.get(n.value), self.lanes_of(n.slot)) for n in group]
            self.tapes[number].push(values)

    def on_Pop(self, node: ir.Pop) -> None:
        self.values[node] = self.tapes[node.slot.tape].pop(ELEMENTS[node.type], self.lanes_of(node))

    def variables(self, values: Sequence[Value]) -> list[Variable]:
        return [self.variable(value, self.lanes_of(value)) for value in values]

    def variable(self, like: Value, lanes: int) -> Variable:
        if lanes and like.type == INT and fits_32_bits(like):
            return NarrowVariable(self.f, constant("i32", 0), lanes)
        return Variable(self.f, constant(ELEMENTS[like.type], 0), lanes)

    def on_If(self, node: ir.If) -> None:
        f, condition = self.f, self.get(node.condition)
        if node.condition in self.decided:
            ends = self.block(node.then if self.decided[node.condition] else node.orelse)
            ends = [
                f.spread(end, self.lanes_of(r)) for end, r in zip(ends, node.results, strict=True)
            ]
        elif condition.lanes or (self.varying.issuperset(node.results) and _is_light_test(node)):
            condition = f.spread(condition, self.lanes)
            then = self.side(node.then, node.results, condition)
            orelse = self.side(node.orelse, node.results, f.binary("xor", condition, 1))
            ends = [f.select(condition, a, b) for a, b in zip(then, orelse, strict=True)]
        else:
            results = self.variables(node.results)
            for taken in f.either(condition):
                assign(results, self.block(node.then if taken else node.orelse))
            ends = [result.get() for result in results]
        self.values.update(zip(node.results, ends, strict=True))

    def side(self, block: Block, results: list[Value], condition: Operand) -> list[Operand]:
        """One side of a branch on which the lanes disagree."""
        outer, self.mask = self.mask, self.masked(condition)
        if _needs_a_lane(block):
            variables = self.variables(results)
            with self.f.when(self.f.reduce("or", self.mask)):
                assign(variables, self.block(block))
            ends = [variable.get() for variable in variables]
        else:
            ends = self.block(block)
        self.mask = outer
        return ends

    def on_Loop(self, node: ir.Loop) -> None:
        self.unswitch(node, _steady_tests(node, self.varying))

    def unswitch(self, loop: ir.Loop, tests: Sequence[Value]) -> None:
        """Write the loop once for each outcome of the tests."""
        if not tests:
            self.loop(loop)
            return
        test, results = tests[0], self.variables(loop.results)
        if isinstance(test, Compute) and test in Induction(loop).inner:
            self.on_Compute(test)
        for outcome in self.f.either(self.get(test)):
            self.decided[test] = outcome
            self.unswitch(loop, tests[1:])
            assign(results, self.each(loop.results))
        del self.decided[test]
        self.values.update(zip(loop.results, (result.get() for result in results), strict=True))

    def loop(self, node: ir.Loop) -> None:
        if not self.lanes:
            self.reorderable.update(add for adds in accumulators(node).values() for add in adds)
        f, outer, diverges = self.f, self.mask, node in self.varying
        count = i64(ir.INT_MAX) if node.index.count is None else self.get(node.index.count)
        passes = self.largest(count)
        # A carried value's own range holds only while the loop goes on.
        pairs = list(zip(node.carried, node.results, strict=True))
        carried = [self.variable(result, self.lanes_of(value)) for value, result in pairs]
        results = self.variables(node.results) if diverges else carried
        assign(carried, self.each(node.inits))
        assign(results, self.each(node.inits))
        working = Variable(f, self.masked(constant("i1", 1)), self.lanes) if diverges else None
        ahead = prefetch.share(f, self.ahead, passes) if node is self.main_loop else []
        # Unrolled, a tile of sums has its loads moved ahead, and they spill.
        is_tile = bool(self.lanes) and len(carried) >= SUMS_IN_A_TILE
        rule = NO_UNROLLING if is_tile else None
        if not self.lanes and passes_may_clash(node):
            rule = NO_VECTORS
        with self.runtime.loop(passes, 1, self.work.get(node, 0), rule) as (number, done):
            index = f.binary("sub nsw", f.sub(passes, 1), number) if node.reverse else number
            self.values[node.index] = index
            self.values.update(zip(node.carried, (v.get() for v in carried), strict=True))
            goes_on = (
                constant("i1", 1) if node.alive is None else self.get(node.carried[node.alive])
            )
            if working is not None:
                within = f.binary("and", goes_on, f.compare("slt", index, count))
                self.mask = f.binary("and", working.get(), within)
                if not node.reverse:
                    working.set(self.mask)
                goes_on = f.reduce("or", self.mask)
            f.leave_unless(goes_on, done)
            prefetch.fetch(f, ahead, number)
            if is_tile and self.next_matrix:
                self.next_matrix.fetch(len(carried) * self.lanes, 1)
            ends = self.block(node.body)
            if diverges and self.mask is not None:
                kept = [f.select(self.mask, e, r.get()) for e, r in zip(ends, results, strict=True)]
                assign(results, kept)
                for k, (value, result) in enumerate(pairs):
                    # A lane that has left may compute on, if nobody asks for its result. A product
                    # may not, since it would decay into subnormals, which are slow.
                    is_sum = getattr(node.body.yields[k], "op", "") in ("add", "sub")
                    is_free = (is_sum or k == node.alive) and not (
                        node.reverse or self.uses[result]
                    )
                    if value in self.varying and not is_free:
                        ends[k] = kept[k]
            if self.live:
                # LLVM drops the work on them only if no later pass asks for it.
                ends = [f.select(self.live, end, 0) if end.lanes else end for end in ends]
            assign(carried, ends)
        self.mask = outer
        self.values.update(zip(node.results, (result.get() for result in results), strict=True))


def _steady_tests(loop: ir.Loop, varying: set[Any]) -> list[Value]:
    """The conditions that pick between arrays in the same way for every pass and lane."""
    nodes = list(ir.walk(*loop.body.statements))
    tests = dict.fromkeys(
        node.condition
        for node in nodes
        if isinstance(node, ir.If) and all(map(_touches_memory, ir.blocks_of(node)))
    )
    if not tests or any(isinstance(node, ir.Loop) for node in nodes):
        return []
    inner = Induction(loop).inner
    steady = [
        test
        for test in tests
        if test not in varying
        and (test not in inner or (isinstance(test, Compute) and inner.isdisjoint(test.args)))
    ]
    return steady if len(nodes) << len(steady) <= _MAX_UNSWITCHED_STEPS else []


def _touches_memory(block: Block) -> bool:
    return any(isinstance(node, ir.Load | ir.Store) for node in block.statements)


def _is_light_test(node: ir.If) -> bool:
    """As in `k < n and x < y`. A mask that crosses a jump has to be packed, before AVX-512."""
    is_test = bool(node.results) and all(result.type == ir.BOOL for result in node.results)
    return is_test and not any(map(_needs_a_lane, ir.blocks_of(node)))


def assign(variables: Sequence[Variable], values: Sequence[Operand]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value)


def _needs_a_lane(block: Block) -> bool:
    """Whether it is unsafe, or too slow, to run with every lane idle."""
    nodes = list(ir.walk(*block.statements))
    divisions = sum(getattr(node, "op", "") in ("div", "sqrt") for node in nodes)
    is_long = len(nodes) > _MAX_UNGUARDED_STEPS or divisions > _MAX_UNGUARDED_DIVISIONS
    return is_long or not all(
        isinstance(node, ir.If) or (isinstance(node, Compute) and not OPERATIONS[node.op].is_slow)
        for node in nodes
    )
