"""Vectors within one item: a loop runs with a pass in each lane.

LLVM's own vectoriser takes no argmax, leaves up to 31 passes to slower loops, and always runs both
sides of a branch. It is left the loops that only copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import Compute, Loop, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.reductions import (
    Reductions,
    Selection,
    condition_of,
    find_reductions,
)
from lanewise._compiler.specializer import MAX_SHORT_SIZE
from lanewise._devices.cpu.codegen import merging, prefetch
from lanewise._devices.cpu.codegen.body import Body, assign
from lanewise._devices.cpu.codegen.divergence import find_varying, lanes_for
from lanewise._devices.cpu.codegen.llvm_text import Operand, Variable, constant, i64, vector
from lanewise._devices.cpu.codegen.memory import Memory, RowMemory, pinned, product
from lanewise._devices.cpu.codegen.polling import MAX_PASSES
from lanewise._devices.cpu.codegen.runtime import Runtime
from lanewise._devices.cpu.target import Target

_MIN_PASSES, _MIN_STREAMED_PASSES = 8, 512
# Cells that do not lie side by side are moved one by one, which needs this much work to pay.
_STEPS_PER_GATHER = 6
_MAX_LANE_SCRATCH_CELLS = 256
_MAX_ROW_WIDTH = 4
# Enough running totals to hide the wait for a multiply-add.
_CHAINS = 8
# A longer pass has no registers for four vectors at a time, or for two.
_STEPS_FOR_FOUR, _STEPS_FOR_TWO = 24, 400


def independent_passes(loop: Loop, induction: Induction) -> Reductions | None:
    """What the loop carries, if its passes may run side by side."""
    own = induction.own
    if any(isinstance(node, ir.Push | ir.Pop) for node in induction.nodes):
        return None
    if not all(0 < (array.fixed_size() or 0) <= _MAX_LANE_SCRATCH_CELLS for array in own):
        return None
    if not all(array in own or induction.owning(array) for array in induction.changed):
        return None
    return find_reductions(loop)


def _follows_data(value: Value, depth: int = 8) -> bool:
    if isinstance(value, Compute) and depth:
        return any(_follows_data(arg, depth - 1) for arg in value.args)
    return isinstance(value, ir.Load)


def _overwritten_loads(program: Program) -> set[ir.Load | ir.Store]:
    """Those in a loop that also stores to their array, among its other accesses."""
    loops = (Induction(n) for n in ir.walk(*program.body.statements) if isinstance(n, Loop))
    return {node for loop in loops for array in loop.changed for node in loop.accesses[array]}


def _loops_that_run_once(block: ir.Block) -> Iterator[Loop]:
    for node in block.statements:
        if isinstance(node, Loop):
            yield from [node] if node.index.high > 0 else _loops_that_run_once(node.body)


class VectorBody(Body):
    """With `exact_failures`, a loop that can fail stays scalar: lanes do not say which did."""

    def __init__(
        self, program: Program, runtime: Runtime, target: Target, exact_failures: bool
    ) -> None:
        super().__init__(program, runtime, target, 0, set())
        self.target, self.exact_failures = target, exact_failures
        self.chosen: dict[Loop, tuple[Induction, Reductions] | None] = {}
        loops = list(_loops_that_run_once(program.body))
        lengths = [array.shape[0] for array in program.arrays if len(array.shape) == 1]
        rows = [loop for loop in loops if any(loop.index.count is n for n in lengths)]
        self.costliest = max(rows, key=lambda loop: Cost([loop])({}), default=None)
        self.has_one_loop = len(loops) == 1
        self.overwritten = _overwritten_loads(program)
        self.next_item: dict[ir.Array, prefetch.Stretch] = {}
        self.induction: Induction | None = None
        # For an integer that moves in a line, its value in the first lane.
        self.firsts: dict[Value, Operand] = {}
        # Each selection of the loop, with the pass in which it last took in each lane.
        self.winners: list[tuple[Loop, Selection, Variable]] = []
        self.passes = constant("i32", 0)
        # A mask whose idle lanes repeat earlier passes, and so may load.
        self.repeats: Operand | None = None
        # In the main part of a vector loop, whether it makes many passes.
        self.is_long: Operand | None = None

    def loop(self, node: Loop) -> None:
        choice = None if self.lanes else self.choose(node)
        if choice is None:
            super().loop(node)
            return
        self.induction, reductions = choice
        is_own = self.induction.own.__contains__
        self.varying = find_varying(node.body, is_own, [node.index, *node.carried])
        self.vector_loop(node, reductions)
        self.lanes, self.varying, self.induction = 0, set(), None

    def choose(self, loop: Loop) -> tuple[Induction, Reductions] | None:
        """Of a nest, the innermost loop that can be vectorised."""
        if loop not in self.chosen:
            induction, self.chosen[loop] = Induction(loop), None
            inner = [node for node in induction.nodes if isinstance(node, Loop)]
            if self.pays(loop, induction) and not any(map(self.choose, inner)):
                reductions = independent_passes(loop, induction)
                self.chosen[loop] = reductions and (induction, reductions)
        return self.chosen[loop]

    def pays(self, loop: Loop, induction: Induction) -> bool:
        nodes = induction.nodes
        if self.exact_failures and any(isinstance(n, ir.Check | ir.Bound) for n in nodes):
            return False
        accesses = [node for node in nodes if isinstance(node, ir.Load | ir.Store)]
        moving = [n for n in accesses if any(induction.rate(index) != 0 for index in n.indices)]
        gathers = sum(not self.direction(node, induction) for node in moving)
        loaded = {node for node in moving if isinstance(node, ir.Load)}
        computes = loop.carried or any(
            isinstance(node, Compute) and (ir.is_float(node.type) or loaded & set(node.args))
            for node in nodes
        )
        steps = Cost(loop.body.statements)({}, unknown=1) + 3 * len(loop.carried)
        # A long inner loop that carries nothing is better left for LLVM to copy or vectorise.
        inner = [n for n in nodes if isinstance(n, Loop) and not n.carried and n.index.high > 16]
        is_worth = steps >= _STEPS_PER_GATHER * gathers and loop.index.high + 1 >= _MIN_PASSES
        return bool(computes) and is_worth and not inner

    def direction(self, access: ir.Load | ir.Store, induction: Induction) -> int:
        """1 or -1 if the passes touch neighbouring cells, and otherwise 0."""
        rates = [induction.rate(index) for index in access.indices]
        moving = [axis for axis, rate in enumerate(rates) if rate != 0]
        if len(moving) != 1 or rates[moving[0]] not in (1, -1):
            return 0
        memory = self.memory.get(access.array)
        # Scratch that is not made yet will be dense.
        is_dense = memory.is_dense(moving[0]) if memory else moving[0] == len(rates) - 1
        return rates[moving[0]] or 0 if is_dense else 0

    def place(self, access: ir.Load | ir.Store) -> tuple[Memory, list[Operand]]:
        memory = self.memory[access.array]
        step = self.direction(access, self.induction) if self.induction else 0
        if not step or memory.lanes:
            return super().place(access)
        is_safe = self.mask is self.repeats
        row = RowMemory(self.f, memory.base, memory.strides, memory.storage, self.lanes)
        row.is_reversed, row.may_load_all = step < 0, is_safe
        indices = [self.first(index) for index in access.indices]
        if step > 0 and access.array.role == "input" and len(indices) == 1:
            self.look_along(access.array, memory.places(indices, None))
        return row, indices

    def look_along(self, array: ir.Array, place: Operand) -> None:
        """Where one row is a stream by itself."""
        f, length, size = self.f, array.shape[0], i64(self.memory[array].storage.size)
        if not self.is_long or self.mask or length.high <= MAX_SHORT_SIZE:
            return
        if is_woven := prefetch.weaves(f, self.target, self.get(length), size, size):
            ahead = f.cast("ptrtoint", place, "i64"), product(f, size, i64(self.lanes))
            is_woven = f.binary("and", is_woven, self.is_long)
            prefetch.fetch_if_woven(f, prefetch.Stretch(*ahead, is_woven))

    def on_Load(self, node: ir.Load) -> None:
        width = self.row_width(node)
        if not width:
            super().on_Load(node)
            if not self.lanes and node in self.overwritten:
                # LLVM's own vectoriser may mask it.
                self.values[node] = pinned(self.f, self.values[node])
            return
        memory, column = self.memory[node.array], node.indices[-1]
        assert isinstance(column, ir.Const)
        rows = RowMemory(self.f, memory.base, memory.strides, memory.storage, width * self.lanes)
        cells = rows.load([*map(self.first, node.indices[:-1]), i64(0)])
        self.values[node] = self.f.shuffle(cells, cells, range(column.value, cells.lanes, width))

    def row_width(self, node: ir.Load) -> int:
        """For a column of short rows that lie end to end: they load whole, which beats a gather."""
        memory, induction = self.memory[node.array], self.induction
        if not induction or self.mask is not self.repeats or memory.lanes or len(node.indices) < 2:
            return 0
        *outer, row, column = node.indices
        width = node.array.shape[-1]
        if not (isinstance(width, ir.Const) and isinstance(column, ir.Const)):
            return 0
        is_packed = memory.strides[-2].text == str(width.value * memory.storage.size)
        moves = induction.step(row) == 1 and not any(i in self.varying for i in outer)
        suits = 0 <= column.value < width.value <= _MAX_ROW_WIDTH
        return width.value if suits and moves and is_packed and memory.is_dense(-1) else 0

    def first(self, value: Value) -> Operand:
        return self.firsts.get(value) or self.f.extract(self.get(value), 0)

    def on_Bound(self, node: ir.Bound) -> None:
        super().on_Bound(node)
        if self.induction and self.induction.rate(node):
            self.firsts[node] = self.first(node.index)

    def on_Compute(self, node: Compute) -> None:
        super().on_Compute(node)
        if self.induction and self.induction.rate(node):
            self.firsts[node] = self.arithmetic.compute(node, list(map(self.first, node.args)))
        self.note_winner(node)

    def on_If(self, node: ir.If) -> None:
        super().on_If(node)
        self.note_winner(node)

    def note_winner(self, node: ir.If | Compute) -> None:
        for loop, selection, winner in self.winners:
            if node is selection.decision:
                takes = self.masked(self.takes(loop, selection))
                winner.set(self.f.select(takes, self.passes, winner.get()))

    def vector_loop(self, loop: Loop, reductions: Reductions) -> None:
        f, count = self.f, loop.index.count
        assert count is not None
        lanes, steps = lanes_for(self.varying, self.target), Cost(loop.body.statements)({}, 1)
        carried = max(len(loop.carried) + len(reductions.selections), 1)
        most = 4 if steps <= _STEPS_FOR_FOUR else 2 if steps <= _STEPS_FOR_TWO else 1
        copies = max(min(most, _CHAINS // carried, count.high // (2 * lanes)), 1)
        if reductions.selections and count.high <= MAX_PASSES and _follows_data(count):
            # Such a loop is often far shorter, and each lane of a maximum costs time to merge.
            copies = min(copies, 2)
        wide = lanes << (copies.bit_length() - 1)
        length, inits = f.intrinsic("smax", self.get(count), 0), self.each(loop.inits)
        never = constant("i32" if count.high < 2**30 else "i64", -1)
        starts = self.each(reductions.starts(loop.inits)) + [never] * len(reductions.selections)
        state = [Variable(f, start, wide) for start in starts]
        whole, self.lanes = f.binary("and", length, -wide), wide
        with self.runtime.loop(whole, wide, self.work.get(loop, 0)) as (start, _):
            self.look_ahead(loop, start, steps)
            self.is_long = f.compare("sge", whole, _MIN_STREAMED_PASSES)
            self.vector_pass(loop, reductions, start, state)
            self.is_long = None
        # If the count is hard to predict, one wide pass costs less than a branch for each vector.
        is_one_pass = most == 4 and count.low < lanes and _follows_data(count)
        rest = wide if is_one_pass else lanes
        ends = merging.halve(f, reductions, [part.get() for part in state], rest)
        state, self.lanes = [Variable(f, end) for end in ends], rest
        with f.count(f.sub(length, whole), rest) as past:
            start = wanted = f.add(whole, past)
            if count.low >= lanes:
                # The last vector goes back over passes already made, and masks them.
                start = f.intrinsic("smin", wanted, f.sub(length, lanes))
                repeated = f.cast("trunc", f.sub(wanted, start), "i32")
                self.mask = self.repeats = f.compare("sge", vector("i32", range(lanes)), repeated)
            else:
                left = f.cast("trunc", f.sub(length, start), "i32")
                self.mask = f.compare("slt", vector("i32", range(rest)), left)
            self.vector_pass(loop, reductions, start, state)
            self.mask = self.repeats = None
        ends = merging.finish(f, reductions, [part.get() for part in state], inits, lanes)
        self.values.update(zip(loop.results, ends, strict=True))

    def look_ahead(self, loop: Loop, start: Operand, steps: int) -> None:
        """While the costliest loop computes on this item, fetch the next one's rows.

        A matrix is fetched from all the loops that read it.
        """
        f = self.f
        for array, row in self.next_item.items() if loop is self.costliest else ():
            size = self.memory[array].storage.size
            if array.shape[0] is loop.index.count:
                place = f.add(row.start, f.mul(start, size))
                part = row._replace(start=place, size=i64(size * self.lanes))
                if self.has_one_loop:
                    prefetch.fetch_if_woven(f, part)
                else:
                    prefetch.fetch(f, [part])
        if not self.next_matrix or not self.induction:
            return
        array, rate = self.next_matrix.array, self.induction.rate
        if reads := sum(any(map(rate, n.indices)) for n in self.induction.accesses.get(array, ())):
            size = reads * self.lanes * self.memory[array].storage.size
            self.next_matrix.fetch_if_woven(steps * self.lanes, -(-size // prefetch.LINE))

    def vector_pass(
        self, loop: Loop, reductions: Reductions, start: Operand, state: Sequence[Variable]
    ) -> None:
        """The passes from `start` on. `state` has the carried values, and then the winners."""
        f, parts = self.f, state[: len(loop.carried)]
        before = [part.get() for part in parts]
        index = f.add(vector("i64", range(self.lanes)), start)
        self.values.update(zip([loop.index, *loop.carried], [index, *before], strict=True))
        self.firsts = {loop.index: start}
        for selection, winner in zip(reductions.selections, state[len(parts) :], strict=True):
            first = f.cast("trunc", start, winner.element)
            self.passes = f.add(vector(winner.element, range(self.lanes)), first)
            self.winners.append((loop, selection, winner))
        ends = self.block(loop.body)
        if self.mask is not None:
            ends = [f.select(self.mask, end, old) for end, old in zip(ends, before, strict=True)]
        assign(parts, ends)
        self.firsts, self.winners = {}, []

    def takes(self, loop: Loop, selection: Selection) -> Operand:
        decision, condition = selection.decision, condition_of(selection.decision)
        if condition is not decision:
            return self.f.binary("xor", self.get(condition), not selection.side)
        assert isinstance(decision, Compute)
        best, new = sorted(decision.args, key=lambda arg: arg not in loop.carried)
        return merging.takes(self.f, selection.cases, self.get(new), self.get(best))
