"""Asks for the next items' memory while these are computed.

Lanes read many items side by side and then compute for a while, which hides the stream from the
processor's own prefetcher. A prefetch never faults, so it may reach past the end of an array.

An Intel core reads half as fast again from several pages at once as from one. So a long stream is
fetched in a woven order there: a line from each of four pages in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, Variable, constant, i64
from lanewise._devices.cpu.target import Target

LINE = 64
# More than this would push the items at work out of the cache.
_MAX_BYTES = 128 * 1024
_MAX_UNROLLED_LINES = 64
_PAGE, _PAGES = 4096, 4
# Weaving reaches so far ahead that it would fetch mostly another thread's share of a shorter one.
_MIN_WOVEN_BYTES = 128 * 1024
_FRACTION_BITS = 16


class Stretch(NamedTuple):
    """`start` is an address as an integer, since it may lie outside any array.

    `is_woven` is None on a processor that gains nothing by that.
    """

    start: Operand
    size: Operand
    is_woven: Operand | None


def weaves(
    f: Function, target: Target, count: Operand, step: Operand, size: Operand
) -> Operand | None:
    """For `count` items of `size` bytes, which start `step` apart."""
    if not target.is_intel:
        return None
    is_long = f.compare("sge", f.mul(count, size), _MIN_WOVEN_BYTES)
    return f.binary("and", is_long, f.compare("eq", step, size))


def main_loop(body: ir.Block) -> ir.Loop | None:
    """The loop to spread prefetches over: the costliest, if each of its passes is long enough."""
    loops = [n for n in body.statements if isinstance(n, ir.Loop) and n.index.count is not None]
    main = max(loops, key=lambda loop: Cost([loop])({}), default=None)
    return main if main and Cost(main.body.statements)({}) >= LINE else None


def share(f: Function, stretches: Sequence[Stretch], passes: Operand) -> list[Stretch]:
    """Each stretch's part for one of `passes`."""
    parts = f.intrinsic("smax", passes, 1)
    return [
        own._replace(size=f.add(f.binary("udiv", _limited(f, own.size), parts), 1))
        for own in stretches
    ]


def fetch(f: Function, stretches: Sequence[Stretch], number: Operand | None = None) -> None:
    """The stretches themselves, or the one that lies `number` of them further on."""
    for start, size, is_woven in stretches:
        first = start if number is None else f.add(start, f.mul(size, number))
        lines = 1 if is_woven is None else _PAGES
        if size.text.isdigit() and int(size.text) <= LINE * _MAX_UNROLLED_LINES:
            needed = -(-int(size.text) // LINE)
            lines = min(lines, needed + (needed == 3)) or 1
            for line in range(0, needed, lines):
                _touch(f, f.add(first, line * LINE), lines, is_woven)
        else:
            with f.count(_limited(f, size), lines * LINE) as along:
                _touch(f, f.add(first, along), lines, is_woven)


def fetch_if_woven(f: Function, stretch: Stretch) -> None:
    """For a stream that the processor's own prefetcher follows as well as any plain order would."""
    if stretch.is_woven is not None:
        with f.when(stretch.is_woven):
            fetch(f, [stretch._replace(is_woven=constant("i1", 1))])


class Trickle:
    """Spreads a later item of `array` evenly over the work on this one, going by the last.

    A tile of sums has no time to work out woven addresses. Where it is woven, four items go side
    by side instead: each of a group of four fetches a quarter of all in the next group.
    """

    def __init__(self, f: Function, array: ir.Array) -> None:
        self.f, self.array = f, array
        self.work = Variable(f, i64(0))
        self.is_woven: Operand | None = None

    def begin(self, item: Operand, following: Stretch) -> None:
        f, last, size = self.f, self.work.get(), _limited(self.f, following.size)
        self.start, self.apart, self.onward = following.start, i64(LINE), i64(_PAGES * LINE)
        if following.is_woven is not None:
            is_woven = f.binary("and", following.is_woven, f.compare("uge", size, _PAGE // 2))
            self.is_woven = is_woven
            turn, quarter = f.binary("and", item, _PAGES - 1), f.binary("udiv", size, _PAGES)
            beyond = f.add(f.mul(f.binary("sub", _PAGES - 1, turn), size), f.mul(turn, quarter))
            self.start = f.add(self.start, f.select(is_woven, beyond, 0))
            self.apart = f.select(is_woven, size, self.apart)
            self.onward = f.select(is_woven, LINE, self.onward)
            size = f.select(is_woven, quarter, size)
        rate = f.binary("udiv", f.binary("shl", size, _FRACTION_BITS), f.intrinsic("umax", last, 1))
        self.rate = f.select(f.compare("eq", last, 0), 0, rate)
        self.work.set(i64(0))

    def fetch(self, work: int, lines: int) -> None:
        f, done = self.f, self.work.get()
        place = f.add(self.start, f.binary("lshr", f.mul(done, self.rate), _FRACTION_BITS))
        for first in range(0, lines, _PAGES):
            _touch_lines(f, f.add(place, f.mul(self.onward, first // _PAGES)), _PAGES, self.apart)
        self.work.set(f.add(done, work))

    def fetch_if_woven(self, work: int, lines: int) -> None:
        if self.is_woven is not None:
            with self.f.when(self.is_woven):
                self.fetch(work, lines)


def _limited(f: Function, size: Operand) -> Operand:
    return f.select(f.compare("ule", size, _MAX_BYTES), size, 0)


def _touch(f: Function, place: Operand, lines: int, is_woven: Operand | None) -> None:
    """One, two or four lines. If woven, they stand for these, and are in the next four pages."""
    apart = i64(LINE)
    if is_woven is not None:
        mask = f.select(is_woven, i64(_PAGES * _PAGE - 1), 0)
        inside, apart = f.binary("and", place, mask), f.select(is_woven, i64(_PAGE), LINE)
        page = f.mul(f.binary("and", inside, (_PAGES - lines) * LINE), _PAGE // LINE)
        corner = f.add(f.binary("or", place, mask), 1)
        place = f.add(f.add(corner, page), f.binary("udiv", inside, _PAGES))
    _touch_lines(f, place, lines, apart)


def _touch_lines(f: Function, place: Operand, lines: int, apart: Operand) -> None:
    for line in range(lines):
        pointer = f.cast("inttoptr", f.add(place, f.mul(apart, line)), "ptr")
        f.call("llvm.prefetch.p0", "void", [pointer, *(constant("i32", n) for n in (0, 2, 1))])
