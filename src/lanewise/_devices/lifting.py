"""Decides when one of a kernel's loops runs better as a batch axis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from lanewise._compiler import ir
from lanewise._compiler.specializer import MAX_SHORT_SIZE, Specializer
from lanewise._devices.cpu.target import NARROWEST_VECTOR
from lanewise._devices.job import Layout
from lanewise._dtypes import ITEMSIZE

if TYPE_CHECKING:
    from lanewise._compiler.passes.lift import Liftable

# A matrix with fewer cells than this stays in the registers, or near them.
SMALL_MATRIX = 16**2
# On a CPU, lanes keep up with BLAS for as long as the matrix that they share stays in the cache.
TILED_SIDES = range(4, 161)
# Past those, tiles are still the best way to run a loop whose rows and sums are both this long.
_LONG_SIDES = range(32, 2049)
_LONG_LOOP = 32
MIN_TILE_WIDTH = 8
_SHORT_SUM = 16

_known: WeakKeyDictionary[Specializer, list[tuple[Liftable, Specializer]]] = WeakKeyDictionary()


class Lift(NamedTuple):
    """A loop along these `axes` of the arrays, and the programs for one of its `passes`."""

    passes: int
    axes: tuple[int | None, ...]
    specializer: Specializer

    def layouts(self, layouts: Sequence[Layout]) -> tuple[Layout, ...]:
        return tuple(map(self._moved, layouts, self.axes))

    def _moved(self, layout: Layout, axis: int | None) -> Layout:
        core = list(layout.core)
        stride = 0 if axis is None else core.pop(axis)
        return layout._replace(batch=(*layout.batch, stride * (self.passes > 1)), core=tuple(core))


def choose_lift(
    specializer: Specializer, sizes: Mapping[str, int], inputs: Sequence[Layout], on_cpu: bool
) -> Lift | None:
    program = specializer.generic
    if specializer not in _known:
        from lanewise._compiler import pipeline
        from lanewise._compiler.passes.lift import find_liftable

        found = find_liftable(program)
        _known[specializer] = [
            (f, Specializer(pipeline.lifted(program, f), adapts=specializer.adapts)) for f in found
        ]
    known, best, chosen = program.known(sizes), 0, None

    def size(value: ir.Value | None) -> int:
        assert value is not None
        return known.get(value, value.high)

    for liftable, lifted in _known[specializer]:
        count, other, terms = map(size, (liftable.loop.index.count, liftable.other, liftable.terms))
        cells = sum(math.prod(map(size, matrix.shape)) for matrix in liftable.matrices)
        is_long = count > _LONG_LOOP and cells < SMALL_MATRIX
        is_float = on_cpu and ir.is_float(program.outputs[0].type)
        if liftable.axes[-1] != len(program.outputs[-1].shape) - 1:
            # A long stack of rows through one small matrix is a batch in all but name.
            merit = 0 if not is_long or count <= other else 4 if count > 4 * other else 2
        elif count == 1:
            # A single column is a vector, whose sum is fastest and most accurate as its last axis.
            merit = int(terms > (_SHORT_SUM if is_float else MAX_SHORT_SIZE))
        else:
            # Short rows suit lanes only where they are whole vectors as they lie.
            is_whole = not count % NARROWEST_VECTOR and all(
                axis is None or own.core[axis] == ITEMSIZE[own.dtype]
                for own, axis in zip(inputs, liftable.axes, strict=False)
            )
            is_small = all(side in TILED_SIDES for side in (count, other, terms))
            is_large = count in _LONG_SIDES and terms in _LONG_SIDES and other >= TILED_SIDES[0]
            fills_lanes = (
                is_float and (is_small or is_large) and (count > MIN_TILE_WIDTH or is_whole)
            )
            merit = 3 * (fills_lanes or (is_long and count > 2 * other))
        if merit > best:
            best, chosen = merit, Lift(count, liftable.axes, lifted)
    return chosen
