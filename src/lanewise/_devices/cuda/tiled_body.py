"""Writes the statements of a thread whose warp moves rows through shared memory; see `tiles`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping

from lanewise._compiler.ir import Loop, Value
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import ELEMENT_TYPES, call
from lanewise._devices.cuda.function import Function
from lanewise._devices.cuda.hoisting import hoisted
from lanewise._devices.cuda.memory import Memory, dense_strides, product
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.cuda.tiles import Tile
from lanewise._devices.cuda.warp import BLOCK_THREADS, WARP


class TiledBody(Body):
    def __init__(self, function: Function, schedule: Schedule, known: Mapping[Value, int]) -> None:
        super().__init__(function, schedule, known)
        assert schedule.tiling is not None
        self._tiling = schedule.tiling

    def write(self) -> None:
        self.f.line(f"const i64 others = {WARP - 1} - worker % {WARP};")
        self.f.line(
            "const bool is_whole_warp = worker + others < workers && unit + others < units;"
        )
        for dtype, count in self._tiling.buffers().items():
            # The odd width puts the threads' cells in different banks.
            shape = f"[{count}][{BLOCK_THREADS} * {self._tiling.width + 1}]"
            self.f.line(f"__shared__ {ELEMENT_TYPES[dtype]} {dtype}_tiles{shape};")
        super().write()

    def on_Loop(self, node: Loop) -> None:
        if node not in self._tiling.loops:
            super().on_Loop(node)
            return
        assert node.index.count is not None
        f, tiles, count = self.f, self._tiling.loops[node], self.get(node.index.count)
        length, done = min(tile.passes(self._tiling.width) for tile in tiles), f.name("done")
        pairs = zip(node.carried, self.each(node.inits), strict=True)
        names = [self.declare(carried, init, "") for carried, init in pairs]
        with f.braces(f"for (i64 {done} = 0; {done} < {count}; {done} += {length})"):
            passes = self.named("passes", f"lesser({count} - {done}, {length})")
            first = self.named("first", f"{count} - {done} - {passes}") if node.reverse else done
            last = self.named("last", f"{first} + {passes} - 1")
            outside = dict(self.memory)
            numbers: dict[str, itertools.count[int]] = defaultdict(itertools.count)
            endings = []
            for tile in tiles:
                at = first if tile.step > 0 else last
                indices = [hoisted(k, node, at, self.get) for k in (*tile.leading, tile.lowest)]
                endings += self._open(tile, next(numbers[tile.dtype]), indices, passes)
            i = self.texts[node.index] = f.name(node.index.name or "i")
            upward = f"for (i64 {i} = {first}; {i} <= {last}; ++{i})"
            downward = f"for (i64 {i} = {last}; {i} >= {first}; --{i})"
            self.passes(downward if node.reverse else upward, node, names)
            for line in endings:
                f.line(line)
            self.memory.update(outside)
        self.texts.update(zip(node.results, names, strict=True))

    def _open(self, tile: Tile, number: int, indices: list[str], passes: str) -> list[str]:
        """Puts a tile in its array's place, and gives the lines that write it back."""
        f, array, width = self.f, tile.array, self._tiling.width
        memory, axis = self.memory[array], len(tile.leading)
        size, *after = self.each(array.shape[axis:])
        # An access that is guarded by an `if` may reach past either end.
        begin = self.named("begin", call("greater", indices[-1], "0"))
        end = call("lesser", f"{indices[-1]} + {passes} + {tile.spread}", size)
        cells = self.named("cells", product([f"({end} - {begin})", str(tile.depth)]))
        row, step = f.name(f"{array.name} tile"), f.number(f.name("step"), tile.item_step)
        own = f"{tile.dtype}_tiles[{number}] + threadIdx.x * {width + 1}"
        f.line(f"{ELEMENT_TYPES[tile.dtype]}* const {row} = {own};")
        start = memory.cell([*indices[:-1], begin, *["0"] * len(after)])
        move = f"tile<{width}>({row}, &{start}, {step}, {cells}, is_whole_warp);"
        if tile.is_loaded:
            f.line(f"load_{move}")
        strides = [["0"]] * axis + dense_strides([size, *after])
        shift = product([begin, str(tile.depth)])
        self.memory[array] = Memory(row, tile.dtype, strides, origin=shift)
        return [f"store_{move}"] * tile.is_stored
