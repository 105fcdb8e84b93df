"""All that follows from a call's shapes, strides and types, worked out once and kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._dtypes import HALVES
from lanewise._hosts import outs, pieces
from lanewise._hosts.results import allocator, check_room
from lanewise._hosts.routes import choose_route
from lanewise._operator import Call, Operator, Options, Runner, Summed
from lanewise._operator.abstract import AbstractCall
from lanewise._signature import MAX_SIZE


class Plan(AbstractCall):
    def __init__(
        self, operator: Operator, call: Call, targets: Sequence[Any] | None, summed: Summed
    ) -> None:
        super().__init__(operator, call, summed)
        host, operator, on_cpu = self.host, self.operator, not self.host.on_gpu(call.inputs[0])
        results = list(zip(self.shapes, self.dtypes, strict=True))
        for target, (shape, dtype) in zip(targets or (), results, strict=False):
            outs.check(host, operator, target, shape, dtype)
        if self.compiles and max([*self.sizes.values(), math.prod(self.batch)]) > MAX_SIZE:
            raise MemoryError(
                f"{operator.name}: expected at most 2**48 items and sizes of at most 2**48, "
                f"got a batch of {self.batch} with sizes {self.sizes}"
            )
        if on_cpu and not targets:
            check_room(self)
        self.route = choose_route(call, self)
        self.allocate = allocator(self, call.inputs) if self.compiles else list
        # There is one runner for new results and one for `out`, whose layout may differ.
        self.runners: dict[bool, Runner] = {}
        self.overlaps: outs.Overlap | None = None
        self.piece, self.converts = 0, False
        if not self.compiles:
            return
        if targets and all(
            outs.is_direct(host, target, *result)
            for target, result in zip(targets, results, strict=True)
        ):
            is_elementwise = operator.routes.ufunc and not any(operator.signature.inputs)
            in_place = range(len(call.inputs) if is_elementwise else 0)
            self.overlaps = outs.Overlap(host, call.inputs, targets, in_place)
        if on_cpu and not any(self.summed):
            self._plan_pieces(call.inputs, targets)

    @property
    def is_bare(self) -> bool:
        """Whether `run` only has its runner fill new arrays. A library may return its own."""
        routes = self.operator.routes
        needs_more = self.piece or self.route.converts or routes.explain or routes.external
        return self.compiles and not needs_more

    def _plan_pieces(self, inputs: Sequence[Any], targets: Sequence[Any] | None) -> None:
        host, operator = self.host, self.operator
        self.converts = self.route.converts and (
            self.dtype in HALVES
            or any(own != self.dtype for own in self.input_dtypes)
            or any(map(host.is_swapped, inputs))
        )
        if not (targets or self.converts):
            return
        piece = pieces.items_in_piece(operator, inputs, self.batch, self.shapes)
        if piece and all(
            tuple(target.shape) == shape and outs.has_separate_cells(host, target)
            for target, shape in zip(targets or (), self.shapes, strict=False)
        ):
            # A piece may overwrite its own items, but not the first input if errors read it again.
            ranks = {len(core) for core in operator.signature.outputs}
            in_place = [
                k
                for k, core in enumerate(operator.signature.inputs)
                if ranks == {len(core)} and (k or not operator.routes.explain)
            ]
            self.piece = piece
            self.pieces_overlap = outs.Overlap(host, inputs, targets or (), in_place)

    def run(
        self, inputs: Sequence[Any], targets: Sequence[Any] | None, options: Options
    ) -> Sequence[Any]:
        host, direct, floats = self.host, None, []
        for name in self.float_names:
            floats.append(options[name] if name in options else self.options[name])
        if targets and self.overlaps and not self.overlaps(host.addresses([*inputs, *targets])):
            direct = targets
        if self.piece and (self.converts or direct is None):
            finished = self._run_pieces(self.with_data(inputs, floats), targets)
            if finished is not None:
                return finished
        try:
            results = direct or self.allocate()
            arrays = [*inputs, *results]
            runner = self.runners.get(not direct)
            if runner is None:
                runner = self.runners[not direct] = self.route.prepare(self, arrays)
            results = runner(arrays, floats) or results
        except Exception as error:
            explain = self.operator.routes.explain
            fuller = explain(self.with_data(inputs, floats), error) if explain else error
            if fuller is error:
                raise
            raise fuller from None
        if targets is None or results is targets:
            return results
        for target, result in zip(targets, results, strict=True):
            if result is not target:
                host.assign(target, result)
        return targets

    def _run_pieces(self, call: Call, targets: Sequence[Any] | None) -> Sequence[Any] | None:
        """Gives None if the batch must run whole, for an overlap or to list all failed items."""
        if targets and self.pieces_overlap(self.host.addresses([*call.inputs, *targets])):
            return None
        results = targets or self.allocate()
        try:
            pieces.run_in_pieces(self.operator, call, results, self.batch, self.piece)
        except np.linalg.LinAlgError:
            if self.operator.routes.explain is None:
                raise
            return None
        return results
