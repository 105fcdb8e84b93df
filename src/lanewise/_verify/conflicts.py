"""Watches the uncompiled loop for faults that its results may not show.

Those are `lw.grid` iterations that touch the same cell, and reads of cells that were never set.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise._compiler.failure import Location
from lanewise._compiler.primitives import grid
from lanewise._compiler.reference import interpret, run_item
from lanewise._compiler.source import Called, Source, Vectorized
from lanewise._dtypes import value_type
from lanewise._operator import Call, Operator, Options
from lanewise._operator.abstract import AbstractCall
from lanewise._operator.programs import types_of
from lanewise._reference import readable
from lanewise._verify.slow import marked, on_sample
from lanewise._verify.watching import READS, WRITES, addresses, position, watched

_MAX_ITEMS = 32
_UNSET: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like}
_MAKERS = (
    *_UNSET,
    *_UNSET.values(),
    np.ones,
    np.ones_like,
    np.full,
    np.full_like,
    np.array,
    np.eye,
)
_ADDS = "adds to"


def find_conflicts(kernel: Any, inputs: Sequence[Any], options: Options) -> tuple[str, ...]:
    """One description for each pair of lines that clash, and each line that reads unset cells."""
    tracer = _Tracer()
    on_sample(kernel, inputs, options, tracer.run, _MAX_ITEMS)
    return tuple(tracer.found.values())


class _Access(NamedTuple):
    kind: str
    cell: int
    location: Location


class _Grid:
    """For each cell and kind of access, up to two iterations that made one."""

    def __init__(self) -> None:
        self.iteration: Any = None
        self.seen: dict[tuple[int, str], dict[Any, Location]] = {}


class _Tracer:
    def __init__(self) -> None:
        self.found: dict[frozenset[Location] | Location, str] = {}
        self.grids: list[_Grid] = []
        self.is_needed = False
        self.lines: dict[tuple[str, int], Location] = {}
        self.sums: set[Location] = set()
        # A read waits here, since it may turn out to be the first half of a `+=`.
        self.reads: list[_Access] = []
        # By address, an array that holds the cell. Kept alive, so that no address is used again.
        self.arrays: dict[int, Any] = {}
        # By address, the cells that `np.empty` made and nothing has written, and where it was.
        self.unset: dict[int, tuple[Any, Location]] = {}

    def run(self, operator: Operator, call: Call) -> Sequence[Any]:
        source, abstract = self.instrumented(operator.source), AbstractCall(operator, call)
        # The function takes its other options, such as functions, from its source.
        options = {n: v for n, v in call.options.items() if n in operator.parameters.options}
        function = partial(interpret(source, np.float64), **options)
        types = types_of(operator, abstract.input_dtypes, call.dtype)
        inputs = [readable(*each, types) for each in zip(call.inputs, types.loaded, strict=True)]
        outputs = [*map(np.zeros, abstract.shapes, map(value_type, abstract.dtypes))]

        def run(*operands: Any) -> Any:
            return function(*(watched(x, self.touch) if np.ndim(x) else x for x in operands))

        with np.errstate(all="ignore"):
            for item in range(len(inputs[0]) if self.is_needed else 0):
                run_item(run, operator.parameters, (item,), inputs, outputs)
                self.arrays.clear()
                self.unset.clear()
        return marked(operator, call)

    def instrumented(self, source: Source) -> Source:
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Subscript | ast.Call | ast.stmt):
                self.lines[source.file, node.lineno] = source.locate(node)
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub):
                self.sums.add(source.locate(node))
        names, defaults = (
            {name: self.stand_in(value) for name, value in own.items()}
            for own in (source.names, source.defaults)
        )
        return replace(source, names=names, defaults=defaults)

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, Source):
            return self.instrumented(value)
        if isinstance(value, Called | Vectorized):
            return replace(value, source=self.instrumented(value.source))
        if value is grid:
            self.is_needed = True
            return self.grid
        self.is_needed |= any(value is maker for maker in _UNSET)
        return partial(self.make, value) if any(value is maker for maker in _MAKERS) else value

    def make(self, maker: Any, *arguments: Any, **keywords: Any) -> Any:
        if maker is np.full and len(arguments) < 3:
            keywords.setdefault("dtype", np.float64)
        array = np.asarray(_UNSET.get(maker, maker)(*arguments, **keywords))
        if maker in _UNSET:
            self.unset |= dict.fromkeys(addresses(array, ...), (array, self.location()))
        return watched(array, self.touch)

    def grid(self, *sizes: int) -> Iterator[Any]:
        self.settle()
        active = _Grid()
        self.grids.append(active)
        try:
            for active.iteration in grid(*sizes):
                yield active.iteration
                self.settle()
        finally:
            self.settle()
            self.grids.remove(active)

    def touch(self, kind: str, array: Any, index: Any) -> None:
        if not self.grids and not self.unset:
            return
        for cell in addresses(array, index):
            origin = self.unset.pop(cell, None)
            if origin and kind == READS:
                self.report_unset(cell, *origin)
            if self.grids:
                self.arrays.setdefault(cell, array)
                self.touch_in_grid(_Access(kind, cell, self.location()))

    def touch_in_grid(self, access: _Access) -> None:
        if access.kind == READS:
            self.reads.append(access)
            return
        first_half = access._replace(kind=READS)
        if access.location in self.sums and first_half in self.reads:
            self.reads.remove(first_half)
            access = access._replace(kind=_ADDS)
        self.record(access)

    def location(self) -> Location:
        frame: Any = sys._getframe()
        while (place := (frame.f_code.co_filename, frame.f_lineno)) not in self.lines:
            frame = frame.f_back
        return self.lines[place]

    def settle(self) -> None:
        for access in self.reads:
            self.record(access)
        self.reads.clear()

    def record(self, access: _Access) -> None:
        for active in self.grids:
            for kind in (READS, WRITES, _ADDS):
                if kind == WRITES or kind != access.kind:
                    for iteration, location in active.seen.get((access.cell, kind), {}).items():
                        if iteration != active.iteration:
                            self.report(access, active.iteration, kind, iteration, location)
            own = active.seen.setdefault((access.cell, access.kind), {})
            if len(own) < 2:
                own.setdefault(active.iteration, access.location)

    def report(self, access: _Access, now: Any, kind: str, before: Any, where: Location) -> None:
        lines = dict.fromkeys([where, access.location])
        if frozenset(lines) not in self.found:
            place = position(self.arrays[access.cell], access.cell)
            self.found[frozenset(lines)] = (
                f"lw.grid iterations conflict: iteration {before} {kind} cell {place}, "
                f"which iteration {now} {access.kind}; use range, or only += into a shared cell\n"
            ) + "\n".join(map(str, lines))

    def report_unset(self, cell: int, array: Any, made: Location) -> None:
        if (read := self.location()) not in self.found:
            self.found[read] = (
                f"cell {position(array, cell)} of an empty array is read before it is written; "
                f"write it first, or start from np.zeros\n{made}\n{read}"
            )
