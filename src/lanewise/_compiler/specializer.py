"""One kernel at one set of types and options, and the bounded set of programs made from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from lanewise._bounded import cached_property, remember
from lanewise._compiler.ir import Program
from lanewise._signature import MAX_SIZE

if TYPE_CHECKING:
    from lanewise._compiler.cost import Cost
    from lanewise._compiler.passes.unroll import SizeRanges

MAX_BAKED_SIZE = 32
MAX_SHORT_SIZE = 2048
# Sums of a few indices along such an axis fit in 32 bits.
_MAX_32_BIT_SIZE = 2**29
# Past this many programs, sizes are baked only for a call that is long enough to repay it.
_FREE_VARIANTS = 24
# The same holds for one size, once it has been this many different small lengths.
_FREE_LENGTHS = 3
_MAX_VARIANTS = 64
_STEPS_WORTH_BAKING = 20_000_000


class Specializer:
    """`generic` takes any sizes. `build` makes the program for narrower ranges of them.

    One that `adapts` stops baking a size that keeps changing, such as the length of a sequence.
    """

    def __init__(
        self,
        generic: Program,
        build: Callable[[SizeRanges], Program] | None = None,
        adapts: bool = False,
    ) -> None:
        self.generic, self.adapts = generic, adapts
        self._lengths: dict[str, set[int]] = {name: set() for name in generic.sizes}
        self._build = build or (lambda _: generic)
        self._variants: dict[tuple[tuple[int, int], ...], Program] = {}

    @cached_property
    def _cost(self) -> Cost:
        from lanewise._compiler.cost import Cost

        return Cost(self.generic.body.statements)

    def steps(self, sizes: Mapping[str, int]) -> int:
        """Roughly how many statements one item runs."""
        return 1 + self._cost(self.generic.known(sizes))

    def program(self, sizes: Mapping[str, int], items: int) -> Program:
        """The program for a call with these sizes."""
        ranges = {name: _range_of(sizes[name]) for name in self.generic.sizes}
        if (
            tuple(ranges.values()) in self._variants
            or items * self.steps(sizes) >= _STEPS_WORTH_BAKING
        ):
            return self.within(ranges)
        for name, lengths in self._lengths.items() if self.adapts else ():
            if sizes[name] <= MAX_BAKED_SIZE:
                lengths.add(sizes[name])
            if len(lengths) > _FREE_LENGTHS and sizes[name] <= MAX_SHORT_SIZE:
                ranges[name] = 0, MAX_SHORT_SIZE
        if tuple(ranges.values()) not in self._variants and len(self._variants) >= _FREE_VARIANTS:
            ranges = dict.fromkeys(ranges, (0, MAX_SIZE))
        return self.within(ranges)

    def within(self, sizes: SizeRanges) -> Program:
        key = tuple(sizes[name] for name in self.generic.sizes)
        program = self._variants.pop(key, None)
        if program is None:
            from lanewise._compiler import pipeline

            program = pipeline.for_sizes(self._build(sizes), sizes)
        remember(self._variants, key, program, _MAX_VARIANTS)
        return program


def _range_of(size: int) -> tuple[int, int]:
    if size <= MAX_BAKED_SIZE:
        return size, size
    limits = MAX_SHORT_SIZE, _MAX_32_BIT_SIZE, MAX_SIZE
    return MAX_BAKED_SIZE + 1, min(limit for limit in limits if limit >= size)
