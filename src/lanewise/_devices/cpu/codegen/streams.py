"""Decides which of a row's arrays are fetched ahead, and from which of the body's loops."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program
from lanewise._devices.cpu.codegen import prefetch
from lanewise._devices.cpu.codegen.body import Body
from lanewise._devices.cpu.codegen.llvm_text import Operand, i64
from lanewise._devices.cpu.codegen.memory import Memory, dense_strides, product
from lanewise._devices.cpu.codegen.vector_loops import VectorBody
from lanewise._devices.cpu.scheduling.config import MANY_GROUPS, CodeConfig
from lanewise._devices.cpu.scheduling.schedule import computes_on_data
from lanewise._devices.cpu.scheduling.traversal import WANTED_SLICES

_MIN_LEAD = 4096


class Streams:
    """The row has `count` items, which start at `first` and lie `steps` apart."""

    def __init__(
        self,
        program: Program,
        config: CodeConfig,
        body: Body,
        first: Mapping[Array, Memory],
        steps: Mapping[Array, Operand],
        count: Operand,
    ) -> None:
        self.f, self.program, self.config, self.body = body.f, program, config, body
        self.first, self.steps, self.count = first, steps, count
        self.accesses = dict(zip(program.arrays, config.accesses, strict=True))
        self.arrays = [
            array
            for array, access in self.accesses.items()
            if access.core == "dense" and access.step in ("any", "packed") and array.shape
        ]
        matrices = [a for a in self.arrays if len(a.shape) > 1 and a.role == "input"]
        if matrices and not config.lanes:
            body.next_matrix = prefetch.Trickle(self.f, matrices[0])
        if config.streamed_groups == MANY_GROUPS:
            body.streamed = {array for array in program.outputs if self.accesses[array].in_place}

    def after_item(self, item: Operand, memories: Mapping[Array, Memory]) -> None:
        f, body = self.f, self.body
        assert isinstance(body, VectorBody)
        only_moves = not computes_on_data(list(ir.walk(*self.program.body.statements)))
        for array in self.arrays:
            start = f.add(f.cast("ptrtoint", memories[array].base, "i64"), self.steps[array])
            stretch = prefetch.Stretch(start, self._bytes(array), self._weaves(array))
            if array.fixed_size() and only_moves:
                prefetch.fetch_if_woven(f, stretch)
            elif len(array.shape) == 1:
                body.next_item[array] = stretch
            elif body.next_matrix and array is body.next_matrix.array:
                body.next_matrix.begin(item, stretch)

    def after_group(self, start: Operand, memories: Mapping[Array, Memory], rows: Operand) -> None:
        """`rows` points to the next batch axis: its length, and then its strides."""
        f, body = self.f, self.body
        if 0 < self.config.streamed_groups < MANY_GROUPS:
            self._next_row(start, rows)
        inputs = [array for array in self.arrays if array.role == "input"]
        # Two inputs already ask for all that memory can give, unless they are woven.
        is_full = len(inputs) > 1 and not self.config.target.is_intel
        for array in inputs if is_full else self.arrays:
            whole = self._bytes(array)
            size = product(f, whole, i64(self.config.lanes))
            if self.accesses[array].step != "packed":
                size = f.select(f.compare("eq", self.steps[array], whole), size, 0)
            here = f.cast("ptrtoint", memories[array].base, "i64")
            lead = f.intrinsic("smax", size, _MIN_LEAD)
            body.ahead.append(prefetch.Stretch(f.add(here, lead), size, self._weaves(array)))
        if body.main_loop is None:
            prefetch.fetch(f, body.ahead)

    def _next_row(self, start: Operand, rows: Operand) -> None:
        """A short row in place is a matrix product, and the next one's matrices lie end to end."""
        f, config = self.f, self.config
        count = f.binary("udiv", f.word("i64", rows, 0), WANTED_SLICES)
        for number, (array, access) in enumerate(self.accesses.items(), 1):
            if not array.shape or access.step not in ("shared", "adjacent"):
                continue
            stride = f.word("i64", rows, number)
            size = f.binary("udiv", stride, config.streamed_groups)
            if config.one_group and array.fixed_size():
                items = config.width if access.step == "adjacent" else 1
                size = product(f, self._bytes(array), i64(items))
            done = f.mul(size, f.binary("udiv", start, config.width))
            here = f.add(f.cast("ptrtoint", self.first[array].base, "i64"), done)
            lead = f.intrinsic("smax", stride, _MIN_LEAD)
            is_woven = prefetch.weaves(f, config.target, count, stride, stride)
            self.body.ahead.append(prefetch.Stretch(f.add(here, lead), size, is_woven))

    def _bytes(self, array: Array) -> Operand:
        return dense_strides(self.f, self.body.each(array.shape), self.first[array].storage.size)[0]

    def _weaves(self, array: Array) -> Operand | None:
        row = self.count, self.steps[array], self._bytes(array)
        return prefetch.weaves(self.f, self.config.target, *row)
