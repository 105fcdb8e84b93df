"""Forward mode: each value carries its tangent beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise._compiler import ir, pipeline
from lanewise._compiler.derivatives.activity import find_active
from lanewise._compiler.derivatives.partials import times_partial
from lanewise._compiler.derivatives.replay import Replayer
from lanewise._compiler.ir import Array, Const, Program, Value, is_float


def push_forward(program: Program, moving: Sequence[int], dtypes: Sequence[str]) -> Program:
    """(inputs, tangents of the `moving` inputs, as `dtypes`) -> tangents of floating outputs"""
    program = pipeline.before_forward_mode(program)
    sources = [program.inputs[k] for k in moving]
    results = [array for array in program.outputs if is_float(array.type)]
    dual = Dual(program, find_active(program, sources))
    for array, dtype in zip(sources, dtypes, strict=True):
        dual.shadows[array] = replace(array, name=f"tangent of {array.name}", dtype=dtype)
    for array in results:
        dual.shadows[array] = replace(array, name=f"tangent of {array.name}")
    dual.block(program.body)
    derived = replace(
        program,
        inputs=program.inputs + [dual.shadows[array] for array in sources],
        outputs=[dual.shadows[array] for array in results],
        body=dual.builder.block,
    )
    return pipeline.after_differentiation(derived)


class Dual(Replayer):
    def __init__(self, program: Program, active: set[object]) -> None:
        super().__init__(program)
        self.active = active
        self.tangents: dict[Value, Value] = {}
        self.shadows: dict[Array, Array] = {}
        self.slots: dict[ir.Slot, ir.Slot] = {}

    def tangent(self, old: Value) -> Value:
        return self.tangents[old] if old in self.active else Const(0, old.type)

    def compute(self, old: ir.Compute) -> None:
        super().compute(old)
        if old not in self.active:
            return
        if old.op == "select":
            picked = self.builder.select(self.value(old.args[0]), *map(self.tangent, old.args[1:]))
            self.tangents[old] = picked
            return
        total = None
        for position, arg in enumerate(old.args):
            if arg in self.active:
                term = times_partial(
                    self.builder, old, position, self.tangent(arg), self.value, is_tangent=True
                )
                total = term if total is None else self.builder.op("add", total, term)
        assert total is not None
        self.tangents[old] = self.builder.convert(total, old.type)

    def load(self, old: ir.Load) -> None:
        super().load(old)
        if old in self.active:
            self.tangents[old] = self.builder.load(self.shadows[old.array], self.each(old.indices))

    def store(self, old: ir.Store) -> None:
        super().store(old)
        if old.array in self.shadows:
            shadow, indices = self.shadows[old.array], self.each(old.indices)
            self.builder.store(shadow, indices, self.tangent(old.value), old.mode)

    def alloc(self, old: ir.Alloc) -> None:
        super().alloc(old)
        if old.array in self.active:
            array = self.array(old.array)
            self.shadows[old.array] = self.builder.scratch(array.name, array.type, array.shape)

    def push(self, old: ir.Push) -> None:
        super().push(old)
        if old.slot in self.active:
            slot = self.slots.setdefault(old.slot, replace(old.slot))
            self.builder.emit(ir.Push(slot, self.tangent(old.value)))

    def pop(self, old: ir.Pop) -> None:
        if old in self.active:
            self.tangents[old] = self.builder.pop(self.slots[old.slot])
        super().pop(old)

    def paired(self, olds: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """`olds`, then their tangents wherever `like` is active."""
        moving = (old for old, model in zip(olds, like, strict=True) if model in self.active)
        return self.each(olds) + [self.tangent(old) for old in moving]

    def bind_pairs(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        self.bind(olds, news)
        moving = [old for old in olds if old in self.active]
        self.tangents.update(zip(moving, news[len(olds) :], strict=True))

    def through(self, block: ir.Block, like: Sequence[Value]) -> list[Value]:
        self.block(block)
        return self.paired(block.yields, like)

    def branch(self, old: ir.If) -> None:
        ends = self.builder.branch(
            self.value(old.condition),
            lambda: self.through(old.then, old.results),
            lambda: self.through(old.orelse, old.results),
        )
        self.bind_pairs(old.results, ends)

    def loop(self, old: ir.Loop) -> None:
        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.define(old.index, index)
            self.bind_pairs(old.carried, carried)
            return self.through(old.body, old.carried)

        self.bind_pairs(old.results, self.loop_like(old, self.paired(old.inits, old.carried), body))
