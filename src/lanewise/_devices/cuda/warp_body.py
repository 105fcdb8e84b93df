"""Writes the statements of a unit that a warp runs, and merges what its lanes have found."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Loop, Value
from lanewise._compiler.passes.reductions import Selection, condition_of, find_reductions
from lanewise._devices.cuda import expressions
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import VALUE_TYPES, bare, call
from lanewise._devices.cuda.function import Function
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.cuda.warp import WARP


class WarpBody(Body):
    def __init__(self, function: Function, schedule: Schedule, known: Mapping[Value, int]) -> None:
        super().__init__(function, schedule, known)
        self.is_uniform = True
        # The shared loop's selections, each with the variable for the lane's last winning pass.
        self._winners: list[tuple[Loop, Selection, str]] = []

    def statement(self, node: ir.Statement) -> None:
        for loop, selection, won in self._winners:
            if node is selection.decision:
                taken = bare(self._is_taken(loop, selection))
                self.f.line(f"if ({taken}) {won} = {self.get(loop.index)};")
        super().statement(node)

    def _is_taken(self, loop: Loop, selection: Selection) -> str:
        decision, condition = selection.decision, condition_of(selection.decision)
        if condition is not decision:
            return self.get(condition) if selection.side else f"!{self.get(condition)}"
        assert isinstance(decision, Compute)
        best, new = sorted(decision.args, key=lambda arg: arg not in loop.carried)
        return call(f"takes<{_cases(selection)}>", self.get(new), self.get(best))

    def on_Loop(self, node: Loop) -> None:
        if node not in self.schedule.shared:
            super().on_Loop(node)
            return
        reductions, nodes = find_reductions(node), list(ir.walk(node))
        assert reductions is not None and node.index.count is not None
        pairs = zip(node.carried, self.each(reductions.starts(node.inits)), strict=True)
        names = [self.declare(carried, start, "") for carried, start in pairs]
        for selection in reductions.selections:
            won = self.declare(Value(ir.INT, "won"), "-1", "")
            self._winners.append((node, selection, won))
        index = self.texts[node.index] = self.f.name(node.index.name or "i")
        count = self.get(node.index.count)
        self.barrier(nodes)
        self.is_uniform = False
        self.passes(f"for (i64 {index} = lane; {index} < {count}; {index} += {WARP})", node, names)
        self.is_uniform = True
        self.barrier(nodes)
        for k, operation in reductions.operations.items():
            self._fold(operation, node.inits[k], names[k], node.results[k])
        while self._winners:
            _, selection, won = self._winners.pop()
            key, lane = "0" if selection.key is None else names[selection.key], self.f.name("lane")
            self.f.line(f"const int {lane} = winning_lane<{_cases(selection)}>({key}, {won});")
            for k in selection.members:
                self.declare(node.results[k], f"__shfl_sync(~0u, {names[k]}, {lane})")

    def _fold(self, operation: str, init: Value, name: str, result: Value) -> None:
        if ir.is_float(result.type):
            self.declare(result, f"{self.get(init)} + warp_sum({name})")
            return
        merge, type_ = Compute(operation, (result, result), result.type), VALUE_TYPES[result.type]
        with self.f.braces(f"for (int distance = {WARP // 2}; distance; distance /= 2)"):
            self.f.line(f"const {type_} other = __shfl_xor_sync(~0u, {name}, distance);")
            self.f.line(f"{name} = {bare(expressions.compute(merge, [name, 'other']))};")
        self.declare(result, expressions.compute(merge, [self.get(init), name]))


def _cases(selection: Selection) -> str:
    return " | ".join(sorted(case.upper().replace(" ", "_") for case in selection.cases))
