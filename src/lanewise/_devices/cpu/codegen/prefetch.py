"""Asks for the next items' memory while these are computed.

Lanes read many items side by side and then compute for a while, which hides the stream from the
processor's own prefetcher. A prefetch never faults, so it may reach past the end of an array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, Variable, constant, i64

_LINE = 64
# More than this would push the items at work out of the cache.
_MAX_BYTES = 128 * 1024
_MAX_UNROLLED_LINES = 64


class Stretch(NamedTuple):
    """`start` is an address as an integer, since it may lie outside any array."""

    start: Operand
    size: Operand


def main_loop(body: ir.Block) -> ir.Loop | None:
    """The loop to spread prefetches over: the costliest, if each of its passes is long enough."""
    loops = [n for n in body.statements if isinstance(n, ir.Loop) and n.index.count is not None]
    main = max(loops, key=lambda loop: Cost([loop])({}), default=None)
    return main if main and Cost(main.body.statements)({}) >= _LINE else None


def share(f: Function, stretches: Sequence[Stretch], passes: Operand) -> list[Stretch]:
    """Each stretch's part for one of `passes`."""
    parts = f.intrinsic("smax", passes, 1)
    return [
        Stretch(start, f.add(f.binary("udiv", _limited(f, size), parts), 1))
        for start, size in stretches
    ]


def fetch(f: Function, stretches: Sequence[Stretch], number: Operand | None = None) -> None:
    """The stretches themselves, or the one that lies `number` of them further on."""
    for start, size in stretches:
        first = i64(0) if number is None else f.mul(size, number)
        if size.text.isdigit() and int(size.text) <= _LINE * _MAX_UNROLLED_LINES:
            for distance in range(0, int(size.text), _LINE):
                _touch(f, start, f.add(first, distance))
        else:
            with f.count(_limited(f, size), _LINE) as along:
                _touch(f, start, f.add(first, along))


class Trickle:
    """Fetches a stretch a few lines at a time, from wherever there is time to spare."""

    def __init__(self, f: Function, stretch: Stretch) -> None:
        self.f, self.place = f, Variable(f, stretch.start)
        self.end = f.add(stretch.start, _limited(f, stretch.size))

    def fetch(self, lines: int) -> None:
        f, place = self.f, self.place.get()
        fetch(f, [Stretch(place, i64(lines * _LINE))])
        self.place.set(f.intrinsic("umin", f.add(place, lines * _LINE), self.end))


def _limited(f: Function, size: Operand) -> Operand:
    return f.select(f.compare("ule", size, _MAX_BYTES), size, 0)


def _touch(f: Function, start: Operand, distance: Operand) -> None:
    place = f.cast("inttoptr", f.add(start, distance), "ptr")
    f.call("llvm.prefetch.p0", "void", [place, *(constant("i32", flag) for flag in (0, 2, 1))])
