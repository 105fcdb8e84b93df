"""Reverse mode: run the item again, keeping what is needed, then sweep back through it.

The result is a program like any other, so it can be differentiated in its turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise._compiler import ir, pipeline
from lanewise._compiler.builder import Builder
from lanewise._compiler.derivatives.activity import find_active
from lanewise._compiler.derivatives.invariants import record_invariants
from lanewise._compiler.derivatives.partials import times_partial
from lanewise._compiler.derivatives.record import Record, Scope
from lanewise._compiler.derivatives.replay import Replayer
from lanewise._compiler.derivatives.sparsity import Sparsity
from lanewise._compiler.ir import INT, Array, Block, Const, Loop, Program, Statement, Value
from lanewise._compiler.passes.outputs import first_stores, is_complete, uses_of
from lanewise._compiler.passes.reductions import find_reductions

# Fewer derivatives than this cost less than a test whether they are needed.
_MIN_SKIPPED_STEPS = 4


def pull_back(
    program: Program, wanted: Sequence[int], given: Sequence[int], dtypes: Sequence[str]
) -> Program:
    """(inputs, gradients of the `given` outputs, as `dtypes`) -> gradients of `wanted` inputs"""
    program = pipeline.before_reverse_mode(program)
    sweep = _Sweep(program, [program.inputs[k] for k in wanted])
    builder, seeds = sweep.builder, {}
    for k, dtype in zip(given, dtypes, strict=True):
        array = program.outputs[k]
        seeds[array] = Array(f"gradient of {array.name}", "input", array.type, dtype, array.shape)
    for array in program.outputs:
        uses = uses_of(array, *program.body.statements)
        if uses <= {"add"} or is_complete(array, program.body):
            if array in seeds:
                sweep.shadows[array] = seeds[array]
        elif array in sweep.active:
            shadow = sweep.shadows[array] = builder.scratch(array.name, array.type, array.shape)
            builder.copy(seeds[array], shadow) if array in seeds else builder.fill(shadow)
    gradients = []
    for k in wanted:
        array = program.inputs[k]
        gradients.append(replace(array, name=f"gradient of {array.name}", role="output"))
        sweep.shadows[array] = gradients[-1]
    with pipeline.refusing_deep_nests(program):
        forward = sweep.block(program.body, Scope(None, direct=True))
        # The two halves share and repeat definitions; a rewrite gives each its own again.
        joiner = _Joiner(program, sweep.replays, sweep.record.stand_ins)
        joiner.block(Block(forward + builder.block.statements))
    inputs = program.inputs + list(seeds.values())
    derived = replace(program, inputs=inputs, outputs=gradients, body=joiner.builder.block)
    return pipeline.after_differentiation(derived)


class _Replay(NamedTuple):
    """A pass that is run again: what the program's values stand for, and the arrays to leave be.

    Those arrays are never read on the way back, and may no longer exist.
    """

    aliases: dict[Value, Value]
    written: set[Array]


class _Sweep:
    """Each method emits the reverse of some statements, and returns their forward form."""

    def __init__(self, program: Program, sources: list[Array]) -> None:
        self.builder = Builder()
        self.active = find_active(program, sources)
        nodes = ir.walk(*program.body.statements)
        self.tapes = 1 + max((n.slot.tape for n in nodes if isinstance(n, ir.Push)), default=-1)
        self.new_tapes = itertools.count(2 * self.tapes)
        self.record = Record(self.builder, tape=next(self.new_tapes))
        self.adjoints: dict[Value, Value] = {}
        self.shadows: dict[Array, Array] = {}
        self.slots: dict[ir.Slot, ir.Slot] = {}
        statements = program.body.statements
        self.unread = {a for a in program.outputs if "load" not in uses_of(a, *statements)}
        self.replays: dict[Block, _Replay] = {}
        # The stores that overwrite nothing.
        self.first: set[ir.Store] = set()
        self.sparsity = Sparsity(program)
        self.is_skipping = False

    def adjoint(self, value: Value) -> Value:
        return self.adjoints.get(value) or Const(0, value.type)

    def add(self, value: Value, change: Value) -> None:
        if value in self.active and not (isinstance(change, Const) and change.value == 0):
            change = self.builder.convert(change, value.type)
            old = self.adjoints.get(value)
            self.adjoints[value] = change if old is None else self.builder.op("add", old, change)

    def cell(self, access: ir.Load | ir.Store) -> list[Value]:
        return [self.record.get(index) for index in access.indices]

    def block(self, block: Block, scope: Scope, *parameters: Value) -> list[Statement]:
        self.record.enter(scope, block, *parameters)
        for node in block.statements:
            if isinstance(node, ir.Alloc) and node.array in self.active:
                shape = [self.record.get(size) for size in node.array.shape]
                shadow = self.builder.scratch(node.array.name, node.array.type, shape)
                self.builder.fill(shadow)
                self.shadows[node.array] = shadow
                self.sparsity.note_array(node.array, scope)
        self.first.update(first_stores(block))
        return self.statements(block.statements, scope, parameters)

    def statements(
        self, nodes: Sequence[Statement], scope: Scope, parameters: Sequence[Value]
    ) -> list[Statement]:
        forward: list[list[Statement]] = []
        for place in reversed(range(len(nodes))):
            forward.append(self.statement(node := nodes[place], scope))
            source = self.sparsity.rare_operand(node, parameters) if scope.is_loop else None
            if source is not None and source in self.adjoints:
                self.sparsity.rare.add(self.adjoints[source])
                if not self.is_skipping and self.hangs_on(source, nodes[:place]):
                    forward.append(self.unless_zero(source, nodes[:place], scope))
                    break
        return [node for part in reversed(forward) for node in part]

    def hangs_on(self, source: Value, nodes: Sequence[Statement]) -> bool:
        """Whether these statements have much to do, and nothing if the source's adjoint is zero."""
        inside = list(ir.walk(*nodes))
        loops = [node for node in inside if isinstance(node, Loop)]
        return (
            all(v is source or v not in self.adjoints for n in nodes for v in ir.definitions(n))
            and not any(isinstance(n, ir.Push | ir.Pop) or self.is_shadowed(n) for n in inside)
            and all(_can_replay(loop, self.moving(loop)) for loop in loops)
            and (bool(loops) or sum(node in self.active for node in inside) >= _MIN_SKIPPED_STEPS)
        )

    def unless_zero(
        self, source: Value, nodes: Sequence[Statement], scope: Scope
    ) -> list[Statement]:
        free = [value for value in self.outer_values(Block(list(nodes))) if value in self.active]
        before, forward = [self.adjoint(value) for value in free], list(nodes)

        def sweep() -> list[Value]:
            self.is_skipping = True
            forward[:] = self.statements(nodes, scope, ())
            self.is_skipping = False
            return [self.adjoint(value) for value in free]

        is_needed = self.builder.op("is_needed", self.adjoints[source])
        self.take(free, self.builder.branch(is_needed, sweep, lambda: before))
        return forward

    def is_shadowed(self, node: Statement) -> bool:
        return isinstance(node, ir.Store) and node.array in self.shadows

    def moving(self, loop: Loop) -> list[int]:
        return [k for k, value in enumerate(loop.carried) if value in self.active]

    def statement(self, node: Statement, scope: Scope) -> list[Statement]:
        builder = self.builder
        if isinstance(node, ir.If | Loop):
            if not self.matters(node):
                return [node]
            return [self.branch(node, scope)] if isinstance(node, ir.If) else self.loop(node, scope)
        if isinstance(node, ir.Compute) and node in self.adjoints:
            for position, arg in enumerate(node.args):
                if arg in self.active:
                    change = self.adjoints[node]
                    self.add(arg, times_partial(builder, node, position, change, self.record.get))
        elif isinstance(node, ir.Load) and node in self.adjoints:
            builder.store(self.shadows[node.array], self.cell(node), self.adjoints[node], "sum")
            if not self.is_skipping:
                self.sparsity.note_load(node, self.adjoints[node], scope)
        elif isinstance(node, ir.Store) and node.array in self.shadows:
            shadow, cell = self.shadows[node.array], self.cell(node)
            self.add(node.value, builder.load(shadow, cell))
            if node.mode == "set" and shadow.role == "scratch" and node not in self.first:
                builder.store(shadow, cell, Const(0, shadow.type))
        elif isinstance(node, ir.Pop) and node in self.active:
            slot = self.slots.setdefault(node.slot, ir.Slot(node.type, node.slot.tape + self.tapes))
            builder.emit(ir.Push(slot, self.adjoint(node)))
        elif isinstance(node, ir.Push) and node.slot in self.slots:
            self.add(node.value, builder.pop(self.slots[node.slot]))
        return [node]

    def matters(self, statement: ir.If | Loop) -> bool:
        return any(result in self.adjoints for result in statement.results) or any(
            self.is_shadowed(node)
            or (isinstance(node, ir.Push | ir.Pop) and node.slot in self.active)
            for node in ir.walk(statement)
        )

    def outer_values(self, *blocks: Block, known: Sequence[Value] = ()) -> list[Value]:
        """What the blocks read from outside."""
        nodes = list(ir.walk(*(node for block in blocks for node in block.statements)))
        inner = {*known, *(value for node in nodes for value in ir.definitions(node))}
        read = [value for node in nodes for value in ir.operands(node)]
        read += [value for block in blocks for value in block.yields]
        return [v for v in dict.fromkeys(read) if v not in inner and not isinstance(v, Const)]

    def branch(self, node: ir.If, scope: Scope) -> ir.If:
        blocks, scopes = (node.then, node.orelse), (Scope(scope), Scope(scope))
        free = [value for value in self.outer_values(*blocks) if value in self.active]
        outer, forward = self.adjoints, [block.statements for block in blocks]

        def side(k: int) -> list[Value]:
            self.adjoints = {value: outer[value] for value in free if value in outer}
            for result, value in zip(node.results, blocks[k].yields, strict=True):
                if result in outer:
                    self.add(value, outer[result])
            # Lanes run both sides, in the same order each way, so they cannot share a stack.
            tape = self.record.tape
            self.record.tape = next(self.new_tapes) if k else tape
            forward[k] = self.block(blocks[k], scopes[k])
            self.record.tape = tape
            return [self.adjoint(value) for value in free]

        ends = self.builder.branch(
            self.record.get(node.condition), lambda: side(0), lambda: side(1)
        )
        self.adjoints = outer
        self.take(free, ends)
        sides, results = [], list(node.results)
        for k in range(2):
            handed = [
                v if j == k else ir.Undefined(v.type) for j in range(2) for v in scopes[j].saved
            ]
            sides.append(Block(forward[k], blocks[k].yields + handed))
            results += scopes[k].saved.values()
        return ir.If(node.condition, sides[0], sides[1], results)

    def take(self, values: Sequence[Value], adjoints: Sequence[Value]) -> None:
        for value, adjoint in zip(values, adjoints, strict=True):
            self.adjoints.pop(value, None)
            self.add(value, adjoint)

    def loop(self, node: Loop, parent: Scope) -> list[Statement]:
        builder, get, outer = self.builder, self.record.get, self.adjoints
        read = self.outer_values(node.body, known=[node.index, *node.carried])
        free = [value for value in read if value in self.active]
        moving = self.moving(node)
        replays = _can_replay(node, moving)
        after = [] if replays else record_invariants(node, self.record, parent)
        scope = Scope(parent, direct=replays, is_loop=True)
        aliases = {value: get(value) for value in read} if replays else {}
        passes = node.index.count
        if passes is None or node.alive is not None:
            passes = Value(INT, "passes", 0, node.index.high + 1)
            self.record.owners[passes] = parent
        forward, outside = node.body.statements, _on_outer_arrays(node)

        def body(index: Value, carried: list[Value]) -> list[Value]:
            nonlocal forward
            self.adjoints = dict(zip(free, carried[len(moving) :], strict=True))
            for k, adjoint in zip(moving, carried, strict=False):
                self.add(node.body.yields[k], adjoint)
            scope.index[node.index] = index
            forward = self.block(node.body, scope, node.index, *node.carried)
            builder.block.statements[:0] = forward if replays else self.record.restore(scope)
            if replays:
                unused = {value: ir.Undefined(value.type) for value in node.carried}
                written = {n.array for n in outside if isinstance(n, ir.Store)}
                stand_ins = {**aliases, **unused, node.index: index}
                self.replays[builder.block] = _Replay(stand_ins, written)
            return [self.adjoint(value) for value in [*(node.carried[k] for k in moving), *free]]

        # The adjoints of scratch are cleared as stores are swept, so only there does order matter.
        any_order = replays and not any(
            isinstance(inner, ir.Store)
            and self.shadows.get(inner.array, inner.array).role == "scratch"
            for inner in outside
        )
        inits = [self.adjoint(value) for value in [*(node.results[k] for k in moving), *free]]
        reverse = not (any_order or node.reverse)
        parallel = any_order and node.parallel and not inits
        ends = builder.loop(get(passes), inits, body, reverse=reverse, parallel=parallel)
        self.adjoints = outer
        self.take(free, ends[len(moving) :])
        for k, adjoint in zip(moving, ends, strict=False):
            self.add(node.inits[k], adjoint)
        if not replays:
            return [_recording(node, forward, scope, passes), *after]
        # Nothing else would be left of it but its checks, which the replay makes too.
        only_outputs = all(n.array.role == "input" or n.array in self.unread for n in outside)
        is_spare = parent.direct and only_outputs and not (node.carried or self.is_skipping)
        return [] if is_spare else [node]


def _recording(loop: Loop, statements: list[Statement], scope: Scope, passes: Value) -> Loop:
    """The loop, pushing what the sweep pops, and counting its passes if it may end early."""
    pushes = [ir.Push(pop.slot, v) for v, pop in scope.saved.items() if isinstance(pop, ir.Pop)]
    body = Block([*statements, *pushes], list(loop.body.yields))
    loop = replace(loop, body=body, parallel=False)
    if passes is loop.index.count:
        return loop
    so_far = ir.Compute("add", (loop.index, ir.integer(1)), INT)
    body.statements.append(so_far)
    body.yields.append(so_far)
    return replace(
        loop,
        carried=[*loop.carried, Value(INT)],
        inits=[*loop.inits, ir.integer(0)],
        results=[*loop.results, passes],
    )


def _on_outer_arrays(loop: Loop) -> list[ir.Load | ir.Store]:
    nodes = list(ir.walk(loop))
    own = ir.allocated(nodes)
    return [
        node for node in nodes if isinstance(node, ir.Load | ir.Store) and node.array not in own
    ]


def _can_replay(loop: Loop, moving: Sequence[int]) -> bool:
    """Whether a pass can be run again by itself, so that it needs no tape to outlast it."""
    reductions = find_reductions(loop)
    return (
        reductions is not None
        and all(reductions.operations.get(k) == "add" for k in moving)
        and not any(isinstance(node, ir.Push | ir.Pop) for node in ir.walk(loop))
        and all(isinstance(n, ir.Store) or n.array.role == "input" for n in _on_outer_arrays(loop))
    )


class _Joiner(Replayer):
    """Copies the run forward and the sweep back into one program."""

    def __init__(
        self, program: Program, replays: dict[Block, _Replay], stand_ins: dict[Value, Value]
    ) -> None:
        super().__init__(program)
        self.replays, self.stand_ins = replays, stand_ins

    def pop(self, old: ir.Pop) -> None:
        if old in self.stand_ins:
            self.define(old, self.value(self.stand_ins[old]))
        else:
            super().pop(old)

    def block(self, block: Block) -> list[Value]:
        aliases, written = self.replays.get(block) or _Replay({}, set())
        self.values.update(zip(aliases, self.each(aliases.values()), strict=True))
        dropped = self.dropped
        self.dropped = dropped | written
        yields = super().block(block)
        self.dropped = dropped
        return yields
