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
_MAX_VARIANTS = 64
_STEPS_WORTH_BAKING = 20_000_000


class Specializer:
    """`generic` takes any sizes. `build` makes the program for narrower ranges of them."""

    def __init__(
        self, generic: Program, build: Callable[[SizeRanges], Program] | None = None
    ) -> None:
        self.generic = generic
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
        is_free = tuple(ranges.values()) in self._variants or len(self._variants) < _FREE_VARIANTS
        if not is_free and items * self.steps(sizes) < _STEPS_WORTH_BAKING:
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
