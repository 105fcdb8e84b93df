"""Finds `lw.grid` iterations that touch the same cell, by watching the uncompiled loop."""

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
from lanewise._compiler.reference import interpret
from lanewise._compiler.source import Source
from lanewise._dtypes import value_type
from lanewise._hosts.outline import Outline
from lanewise._operator import Call, Operator, Options
from lanewise._verify.slow import marked, on_sample

_MAX_ITEMS = 32
_MAKERS = (np.zeros, np.empty, np.ones, np.full)
_READS, _WRITES, _ADDS = "reads", "writes", "adds to"


def find_conflicts(kernel: Any, inputs: Sequence[Any], options: Options) -> tuple[str, ...]:
    """One description for each pair of lines that clash."""
    tracer = _Tracer()
    on_sample(kernel, inputs, options, tracer.run, _MAX_ITEMS)
    return tuple(tracer.found.values())


class _Access(NamedTuple):
    kind: str
    cell: int
    place: tuple[int, ...]
    location: Location


class _Grid:
    """For each cell and kind of access, up to two iterations that made one."""

    def __init__(self) -> None:
        self.iteration: Any = None
        self.seen: dict[tuple[int, str], dict[Any, Location]] = {}


class _Traced(np.ndarray[Any, Any]):
    tracer: _Tracer

    def __array_finalize__(self, base: Any) -> None:
        if isinstance(base, _Traced):
            self.tracer = base.tracer

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        self.tracer.touch(_READS, self, index)
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self.tracer.touch(_WRITES, self, index)


class _Tracer:
    def __init__(self) -> None:
        self.found: dict[frozenset[Location], str] = {}
        self.grids: list[_Grid] = []
        self.has_grid = False
        self.lines: dict[tuple[str, int], Location] = {}
        self.sums: set[Location] = set()
        # A read waits here, since it may turn out to be the first half of a `+=`.
        self.reads: list[_Access] = []
        # Kept alive, so that an address never stands for two cells.
        self.arrays: list[_Traced] = []

    def run(self, operator: Operator, call: Call) -> Sequence[Any]:
        function = interpret(self.watched(operator.source), np.float64)
        outline = Outline(operator, call)
        loaded = operator.types(outline.input_dtypes, call.dtype).loaded
        inputs = [
            array.astype(object if dtype == "bool" else dtype)
            for array, dtype in zip(call.inputs, loaded, strict=True)
        ]
        options = {name: call.options[name] for name in operator.parameters.options}
        with np.errstate(all="ignore"):
            for item in range(len(inputs[0]) if self.has_grid else 0):
                outputs = [
                    self.make(np.zeros, shape[1:], value_type(dtype))
                    for shape, dtype in zip(outline.shapes, outline.dtypes, strict=True)
                    if shape[1:]
                ]
                function(*(array[item] for array in inputs), *outputs, **options)
                self.arrays.clear()
        return marked(operator, call)

    def watched(self, source: Source) -> Source:
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Subscript | ast.Call | ast.stmt):
                self.lines[source.file, node.lineno] = source.locate(node)
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub):
                self.sums.add(source.locate(node))
        return replace(source, names={n: self.stand_in(v) for n, v in source.names.items()})

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, Source):
            return self.watched(value)
        if value is grid:
            self.has_grid = True
            return self.grid
        return partial(self.make, value) if any(value is maker for maker in _MAKERS) else value

    def make(self, maker: Any, *arguments: Any, **keywords: Any) -> _Traced:
        if maker is np.full and len(arguments) < 3:
            keywords.setdefault("dtype", np.float64)
        array: _Traced = (np.zeros if maker is np.empty else maker)(*arguments, **keywords).view(
            _Traced
        )
        array.tracer = self
        self.arrays.append(array)
        return array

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

    def touch(self, kind: str, array: _Traced, index: Any) -> None:
        index = index if isinstance(index, tuple) else (index,)
        if not self.grids or len(index) != array.ndim:
            return
        index = tuple(int(i) % n for i, n in zip(index, array.shape, strict=True))
        offset = sum(i * stride for i, stride in zip(index, array.strides, strict=True))
        access = _Access(kind, array.ctypes.data + offset, index, self.location())
        if kind == _READS:
            self.reads.append(access)
            return
        first_half = access._replace(kind=_READS)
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
            for kind in (_READS, _WRITES, _ADDS):
                if kind == _WRITES or kind != access.kind:
                    for iteration, location in active.seen.get((access.cell, kind), {}).items():
                        if iteration != active.iteration:
                            self.report(access, active.iteration, kind, iteration, location)
            own = active.seen.setdefault((access.cell, access.kind), {})
            if len(own) < 2:
                own.setdefault(active.iteration, access.location)

    def report(self, access: _Access, now: Any, kind: str, before: Any, where: Location) -> None:
        lines = dict.fromkeys([where, access.location])
        self.found.setdefault(
            frozenset(lines),
            f"lw.grid iterations conflict: iteration {before} {kind} cell {list(access.place)}, "
            f"which iteration {now} {access.kind}; use range, or only += into a shared cell\n"
            + "\n".join(map(str, lines)),
        )
